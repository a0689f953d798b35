"""Plan a grid, and run it."""

import shutil
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from trainer.errors import InputError

from ..common.console import console
from ..common.workspace import Workspace
from ..cost.estimate import describe_cost
from ..execution.places import Place
from ..execution.resources import Capacity, TrialShape
from ..execution.running import run_plan
from ..execution.slurm.defaults import with_defaults
from ..execution.slurm.profile import Profile
from ..execution.summary import trial_row
from ..grid.file import load_grid
from ..grid.trials import PlannedTrial
from ..plan.preflight import check_plan
from ..plan.resolve import Plan
from ..results.halving import states_of
from ..results.reasons import with_reasons
from ..results.store import Store
from .arguments import AnyPath, GridSource, Strings, as_list, explaining_system_errors, path_or_dict

if TYPE_CHECKING:
    from pandas import DataFrame


class GridPlan:
    """A grid that has passed the checks of `run`, with its trials and their cost."""

    def __init__(self, plan: Plan, place: Place) -> None:
        self._plan, self._place = plan, place
        self.store = Store(plan.workspace.results)
        if place.profile:
            if shutil.which("sinfo"):  # without Slurm, the profile cannot be checked here
                self._with_defaults(place.profile)
        elif not place.in_allocation and (place.request.ranks > 1 or place.request.device):
            TrialShape.fit([Capacity.here(place.request.device)], place.request)

    @cached_property
    def planned_trials(self) -> list[PlannedTrial]:
        return with_reasons(self._plan, self.store)

    @property
    def trials(self) -> DataFrame:
        """One row per trial, with its `id`, present `state` and settings, as in `plan --json`."""
        from pandas import DataFrame  # slow, and commands do without it

        states = states_of(trials := self.planned_trials, self.store)
        return DataFrame([trial_row(trial, states[trial.id], self.store) for trial in trials])

    @explaining_system_errors()
    def cost(self, *, time: bool = False) -> str:
        """The images, disk and time still needed. `time` measures a few steps on this machine."""
        request, (workers, has_gpus) = self._place.request, self._workers()
        return describe_cost(
            self._plan,
            self.store,
            workers,
            time_it=time,
            device=request.device,
            fills_gpus=has_gpus and request.fills_gpus,
        )

    def job_script(self) -> str:
        """The script that `run_grid` would submit to Slurm."""
        from ..execution.slurm.submission import job_script

        if not self._place.profile:
            raise InputError("--script needs --cluster slurm, or a profile file.")
        return job_script(self._plan.grid, self._with_defaults(self._place.profile), self.store)

    def _workers(self) -> tuple[int, bool]:
        """How many trials would start at once, and if on GPUs. One if this machine cannot tell."""
        request, profile = self._place.request, self._place.profile
        with suppress(InputError):
            if not profile:
                shape = TrialShape.fit([Capacity.here(request.device)], request)
                return shape.at_once, bool(shape.gpus)
            profile = self._with_defaults(profile) if shutil.which("sinfo") else profile
            node = Capacity(profile.cpus_per_node or 1, profile.gpus_per_node or 0)
            shape = TrialShape.fit([node] * profile.nodes, request)
            return shape.at_once * profile.jobs, bool(shape.gpus)
        return 1, False

    def _with_defaults(self, profile: Profile) -> Profile:
        remaining = sum(self.store.state(trial.id) != "finished" for trial in self._plan.trials)
        return with_defaults(profile, self._place.request, max(remaining, 1))


@explaining_system_errors()
def plan_grid(
    grid: GridSource,
    results: AnyPath | None = None,
    *,
    set: Strings | None = None,
    cluster: AnyPath | None = None,
    device: str | None = None,
    ranks: int = 1,
    trials_per_gpu: int | None = None,
    data: AnyPath | None = None,
    cache: AnyPath | None = None,
) -> GridPlan:
    """Check a grid and list its trials, as `orchestrate plan` does, without downloading."""
    place = Place.choose(cluster, device=device, ranks=ranks, trials_per_gpu=trials_per_gpu)
    loaded = load_grid(path_or_dict(grid), as_list(set))
    plan = Plan(loaded, Workspace.at(results, data, cache), fetch=False)
    check_plan(plan, ranks)
    return GridPlan(plan, place)


@explaining_system_errors()
def run_grid(
    grid: GridSource,
    results: AnyPath | None = None,
    *,
    set: Strings | None = None,
    cluster: AnyPath | None = None,
    wait: bool = False,
    device: str | None = None,
    ranks: int = 1,
    cpus_per_rank: int | None = None,
    trials_per_gpu: int | None = None,
    scratch: AnyPath | None = None,
    ray_address: str | None = None,
    data: AnyPath | None = None,
    cache: AnyPath | None = None,
) -> bool:
    """Run the grid's unfinished trials, as `orchestrate run` does.

    Returns True if every trial has finished, or is in a Slurm job that was not waited for.
    After an interrupt, running trials checkpoint, and then `KeyboardInterrupt` is raised.
    """
    loaded = load_grid(path_or_dict(grid), as_list(set))
    place = Place.choose(
        cluster,
        ray_address,
        device=device,
        ranks=ranks,
        cpus_per_rank=cpus_per_rank,
        trials_per_gpu=trials_per_gpu,
        scratch=None if scratch is None else str(scratch),
    )
    plan = Plan(loaded, Workspace.at(results, data, cache), fetch=True)
    check_plan(plan)
    return run_plan(plan, place, console, wait=wait)
