"""Which trials of a folder's runs, present and earlier, the leaderboard counts or waits for."""

from ..store import REPLACED, PlannedTrial, Store
from .pooling import Results


def trial_lists(store: Store, results: Results) -> list[list[PlannedTrial]]:
    """A list for each run, and one of the finished trials that no run accounts for."""
    lists = [grid.trials for grid in store.grids()]
    earlier = sorted(store.earlier_grids(), key=lambda grid: -len(grid.trials))
    for trials in (grid.trials for grid in earlier if grid.digest != REPLACED):
        # Seeds that such a run never got to are not waited for.
        begun = {trial.settings["seed"] for trial in trials if trial.id in results}
        lists.append([trial for trial in trials if trial.settings["seed"] in begun])
    planned = {trial.id for trials in lists for trial in trials}
    for trials in (grid.trials for grid in earlier if grid.digest == REPLACED):
        own = [trial for trial in trials if _needs_its_grid(trial)]
        if any(trial.id in results and trial.id not in planned for trial in own):
            lists.append(_whole_seeds(own, results))
            planned |= {trial.id for trial in own if trial.id in results}
    others = [PlannedTrial(i, each["settings"]) for i, each in results.items() if i not in planned]
    return [*lists, sorted(others, key=lambda trial: trial.settings["held_out"])]


def _needs_its_grid(trial: PlannedTrial) -> bool:
    """By its result alone, a search's candidate would be a row, and be ranked on the target."""
    return any(role.keys() & {"varied", "validator", "domains"} for role in trial.roles)


def _whole_seeds(trials: list[PlannedTrial], results: Results) -> list[PlannedTrial]:
    """Nothing will finish a replaced run, so a row leaves out the seeds that it only began."""

    def row_and_seed(trial: PlannedTrial) -> tuple[object, ...]:
        return trial.roles[0].get("family"), trial.settings["dataset"], trial.settings["seed"]

    broken = {row_and_seed(trial) for trial in trials if trial.id not in results}
    return [trial for trial in trials if row_and_seed(trial) not in broken]
