"""Write runs to an MLflow experiment. Each write can be repeated, or cut off, without harm."""

import getpass
from math import isclose

from mlflow import MlflowClient
from mlflow.entities import LifecycleStage, Metric, Param, Run, RunTag, ViewType

from .content import Content
from .destination import Destination

# Without it, MLflow guesses that an experiment holds a language model's traces.
KIND = {"mlflow.experimentKind": "custom_model_development"}


class Experiment:
    """Finds the experiment or makes it. A run is known by the value of its tag `key_tag`."""

    def __init__(self, destination: Destination, name: str, key_tag: str) -> None:
        self.client = client = MlflowClient(destination.uri)
        self.key_tag = key_tag
        found = client.get_experiment_by_name(name)
        if not found:
            artifacts = (
                None if destination.is_server else (destination.folder / "artifacts").as_uri()
            )
            found = client.get_experiment(client.create_experiment(name, artifacts, KIND))
        elif found.lifecycle_stage == LifecycleStage.DELETED:  # it keeps its name taken
            client.restore_experiment(found.experiment_id)
        self.id: str = found.experiment_id
        self.tags: dict[str, str] = found.tags

    def set_tag(self, key: str, value: str) -> None:
        self.client.set_experiment_tag(self.id, key, value)

    def write(self, key: str, content: Content) -> None:
        """Send what the run lacks. MLflow itself says what that is."""
        run = self._find(key)
        if run and self._contradicts(run, content):
            self.retire(run)
            run = None
        if not run:
            tags = {self.key_tag: key, "mlflow.user": getpass.getuser()}
            run = self.client.create_run(self.id, content.started, tags, content.name)
        run_id, held = run.info.run_id, run.data
        last_steps = {metric.key: metric.step for metric in held.to_proto().metrics}
        # With one fixed time, MLflow drops a point that a request which timed out did deliver.
        metrics = [
            Metric(point.key, point.value, run.info.start_time, point.step)
            for point in content.points
            if point.step > last_steps.get(point.key, -1)
        ]
        params = [Param(*each) for each in content.params.items() if each[0] not in held.params]
        new_tags = [RunTag(*each) for each in content.tags.items() if each not in held.tags.items()]
        if metrics or params or new_tags:
            self.client.log_batch(run_id, metrics, params, new_tags)
        if "error" in held.tags and "error" not in content.tags:
            self.client.delete_tag(run_id, "error")
        if run.info.status != content.status:
            if content.ended is None:
                self.client.update_run(run_id, content.status)
            else:
                ended = max(content.ended, run.info.start_time)
                self.client.set_terminated(run_id, content.status, ended)

    def retire(self, run: Run) -> None:
        """Move a run to MLflow's deleted runs, for good."""
        self.client.delete_run(run.info.run_id)

    def _find(self, key: str) -> Run | None:
        query = f"tags.{self.key_tag} = '{key}'"
        runs = self.client.search_runs(
            [self.id], query, ViewType.ACTIVE_ONLY, order_by=["start_time"]
        )
        for twin in runs[1:]:  # made by a request that timed out, and arrived after all
            self.retire(twin)
        return runs[0] if runs else None

    def _contradicts(self, run: Run, content: Content) -> bool:
        """MLflow cannot take a point back, so such a run has to be replaced."""
        if finished_at := run.data.tags.get("finished_at"):  # the trial was deleted, and run again
            return bool(finished_at != content.tags.get("finished_at"))
        if "finished_at" not in content.tags or "loss" not in run.data.metrics:
            return False
        # On a GPU, the steps that a resumed trial repeats round differently.
        final = {point.step: point.value for point in content.points if point.key == "loss"}
        return any(
            not isclose(sent.value, final.get(sent.step, sent.value))
            for sent in self.client.get_metric_history(run.info.run_id, "loss")
        )
