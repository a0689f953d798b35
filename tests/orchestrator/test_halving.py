"""Successive halving: its rounds, its decisions, and what the commands make of stopped trials."""

import io
import json
import os
import random
import re
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
import yaml
from rich.console import Console

from benchmarks.halving import backlog_of, train_next
from benchmarks.local_cluster import wait_until
from orchestrator.dashboard.live import LivePage
from orchestrator.dashboard.training import Training, seconds_left
from orchestrator.execution import progress
from orchestrator.execution.failures import BUG, Failure
from orchestrator.execution.launch import Launch, Workload
from orchestrator.execution.resources import Request
from orchestrator.execution.summary import conclude
from orchestrator.grid.expansion import expand
from orchestrator.grid.file import load_grid
from orchestrator.results.halving import Halving
from orchestrator.results.store import Store
from orchestrator.tracking.destination import Destination
from orchestrator.tracking.mirror import Mirror
from trainer.common.files import write_json
from trainer.errors import DIVERGED
from trainer.methods import METHODS, load_method
from trainer.methods.base import TrainedMethod

from ..execution.support import started
from ..reporting.support import records, write_grid
from ..support import Command, assert_same_outcome, train
from .test_combining import plan_of, searching, workspace_of

RATES = [{"over": {"lr": [1e-5, 1e-4, 1e-3, 1e-2]}}]
IN_HALVES = {"halving": {"factor": 2}}
CAPTION = "The search used successive halving"


def tiny_search(orchestrate, more=IN_HALVES, **settings):
    """Four candidates, then two after step 2, and one after step 4."""
    settings = {"steps": 8, "eval_every": 2, "select_by": "nll", "dropout": 0.2} | settings
    return searching(orchestrate, "none", RATES, more, **settings)


def drain(backlog):
    while not backlog.is_done:
        train_next(backlog)


def states(orchestrate, *grid):
    listed = json.loads(orchestrate("status", *grid, "--json").stdout)["trials"]
    return {trial["id"]: (trial["state"], trial.get("step")) for trial in listed}


def entrants(orchestrate, **sections):
    path = write_grid(orchestrate, **{"halving": True} | sections)
    trials = expand(load_grid(path), workspace_of(orchestrate)).trials
    return [roles[0].get("halving") for roles in trials.values()]


def rounds(orchestrate, method, over, **settings):
    axes = {"method": method, "held_out": "sketch", "seed": 0}
    found = entrants(orchestrate, grid=axes, search=[{"over": over}], settings=settings)
    return [entrant["steps"] for entrant in found]


@pytest.fixture(scope="module")
def halved(tmp_path_factory, cache, images):
    orchestrate = Command(tmp_path_factory.mktemp("halved"), cache, images)
    drain(backlog_of(plan := plan_of(orchestrate, path := tiny_search(orchestrate))))
    return orchestrate, path, plan


@pytest.fixture
def copied(halved, orchestrate):
    shutil.copytree(halved[0].results, orchestrate.results)
    return tiny_search(orchestrate)


def test_domainbeds_protocol_takes_under_a_third_of_the_steps(orchestrate):
    sections = {"search": "domainbed", "settings": {"batch_per_domain": 32}}
    found = entrants(orchestrate, **sections)
    assert list(Counter(each["contest"] for each in found).values()) == [20] * 12
    assert {tuple(each["steps"]) for each in found} == {(600, 1800)}
    text = orchestrate("plan", orchestrate.folder / "study.yaml").stdout
    assert "Successive halving: about 204 of these will stop early." in text
    assert f"Images: {12 * (13 * 600 + 4 * 1800 + 3 * 5000) * 96:,} to train on" in text


@pytest.mark.parametrize(("per", "count"), [("seed", 12), ("target", 4), ("dataset", 1)])
def test_trials_that_share_a_winner_share_a_contest(orchestrate, per, count):
    found = entrants(orchestrate, search=RATES, selection={"per": per})
    assert len({each["contest"] for each in found}) == count


def test_a_candidate_is_not_judged_before_its_penalty_has_acted(orchestrate):
    starts = {"irm_start_step": [0, 500, 3000, 9000]}  # the last never starts
    expected = [[600, 1800], [None, 1800], [None, None], [600, 1800]]
    assert rounds(orchestrate, "irm", starts) == expected
    assert rounds(orchestrate, "eqrm", RATES[0]["over"])[0] == [3000, 3600]
    assert rounds(orchestrate, "vl2v", RATES[0]["over"], eval_every=100)[0] == [5600, 6700]


def test_every_reset_of_an_optimizer_is_a_late_start(orchestrate):
    kinds = {name: load_method(name) for name in METHODS}
    resetting = [
        name
        for name, kind in kinds.items()
        if issubclass(kind, TrainedMethod)
        and kind.optimizer_resets is not TrainedMethod.optimizer_resets
    ]
    path = write_grid(orchestrate, grid={"method": resetting, "held_out": "photo", "seed": 0})
    trials = expand(load_grid(path), workspace_of(orchestrate)).trials
    assert len(trials) >= 6
    for settings in trials:
        vars(method := object.__new__(kinds[settings.method]))["settings"] = settings
        assert set(method.optimizer_resets()) <= set(settings.late_starts()), settings.method


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"search": []}, "needs a `search`"),
        ({"settings": {"eval_every": 5000}}, "see `eval_every`"),
        ({"selection": {"rule": "oracle"}}, "decides on source validation"),
        ({"settings": {"combine": "diwa"}}, "needs every candidate to finish"),
        ({"search": [{"over": {"swad": [True, False]}}]}, "cannot be judged early"),
        ({"halving": "often"}, "give true or false"),
        ({"halving": {"factor": 1}}, "halving.factor"),
    ],
)
def test_what_cannot_be_halved_is_refused(orchestrate, sections, message):
    path = write_grid(orchestrate, **{"search": RATES, "halving": True} | sections)
    assert message in orchestrate("plan", path, expect=2).stderr


def test_the_best_go_on_and_the_survivor_is_the_trial_of_a_full_search(halved, tmp_path):
    orchestrate, path, plan = halved
    full = {key: train(spec, tmp_path / key) for key, spec in plan.specs.items()}

    def best_first(ids, step):
        curves = {key: full[key].read_metrics()[:step] for key in ids}
        return sorted(ids, key=lambda key: min(row.get("val_nll", 99) for row in curves[key]))

    *two, third, fourth = best_first(list(full), 2)
    winner, second = best_first(two, 4)
    assert states(orchestrate, path) == {
        winner: ("finished", None),
        second: ("stopped", 4),
        third: ("stopped", 2),
        fourth: ("stopped", 2),
    }
    store = Store(orchestrate.results)
    assert_same_outcome(store.trial(winner), full[winner])
    assert store.result(winner).resumed_from_step == 4
    assert not list(orchestrate.results.rglob("checkpoint*"))


def test_stopped_candidates_are_neither_pending_nor_failed(halved):
    orchestrate, path, plan = halved
    said = []
    assert conclude(Store(orchestrate.results), plan.trials, said.append)
    assert said[0] == "Successive halving stopped 3 trials early."
    assert states(orchestrate) == states(orchestrate, path)
    assert "4 trials, 0 to run" in orchestrate("run", path).stderr
    assert "1 finished, 3 stopped early, 0 to run" in orchestrate("plan", path).stdout
    assert "nothing to prune" in orchestrate("prune", "--failed", "--unused").stderr
    stopped = next(key for key, (state, _) in states(orchestrate).items() if state == "stopped")
    orchestrate("logs", stopped, "--follow")
    assert "halving" not in yaml.safe_load(orchestrate("winners", path).stdout)


def test_every_format_and_a_bundle_say_that_halving_was_used(halved, tmp_path):
    orchestrate, path, _ = halved
    assert {row["complete"] for row in records(orchestrate, "report", path)} == {"true"}
    for kind in ("markdown", "latex", "html", "csv"):
        for grid in ([path], []):
            assert CAPTION in orchestrate("report", *grid, "--format", kind).stdout
    orchestrate("bundle", tmp_path / "bundle", "--small")
    bundled = orchestrate("report", path, "--results", tmp_path / "bundle")
    assert bundled.stdout == orchestrate("report", path).stdout


def test_the_live_page_counts_stopped_candidates_apart(halved):
    _, parts = LivePage(Mirror(Destination.of(halved[0].results)), {}).parts("")
    counts = re.findall(r'class="count">(.+?)<', parts["grids"])
    assert counts == ["Done", "Running", "Failed", "Waiting", "Stopped early", *"10003"]
    assert CAPTION in parts["tables"]


def test_the_time_left_counts_the_steps_that_halving_will_take(orchestrate, monkeypatch):
    """At a step a minute. The four candidates take 2 + 2 + 4 + 8 steps, and not 32."""
    backlog = backlog_of(plan := plan_of(orchestrate, tiny_search(orchestrate)))
    store, clock = backlog.store, SimpleNamespace(now=0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    halving = Halving(store, plan.trials)
    watcher = progress._Watcher(store, plan.trials, Console(file=io.StringIO()), None, halving)
    for steps in (2, 4, 6):
        train_next(backlog)
        watcher.under_way[paused := list(backlog.rounds.held)[-1]] = 0
        clock.now = 60 * steps
        watcher._read_progress(paused)
        left = watcher._time_left()
    assert left == ", about 0:10:00 left"
    clock.now += 240  # with no step, as when a trial scores its target
    assert watcher._time_left() == ", about 0:06:00 left"
    clock.now += 600
    assert watcher._time_left() == ""

    (last,) = [trial for trial in plan.trials if trial.id not in backlog.rounds.held]
    running = {last.id: Training(store.trial(last.id), step=1, steps=8, speed=1 / 60)}
    waiting = [trial for trial in plan.trials if trial is not last]
    spans = Halving(store, plan.trials).spans(plan.trials)
    assert seconds_left(plan.trials, waiting, running, store, spans) == pytest.approx(9 * 60)


def test_a_table_of_the_candidates_names_those_that_were_stopped(copied, orchestrate):
    shown = tiny_search(orchestrate, IN_HALVES | {"tables": [{"rows": "lr"}]})
    text = orchestrate("report", shown).stdout
    assert "Stopped early: " in text
    assert "Not finished" not in text


@pytest.mark.slow
def test_a_full_search_finishes_the_stopped_and_leaves_the_table_alone(copied, orchestrate):
    table, text = records(orchestrate, "report", copied), copied.read_text()
    full = tiny_search(orchestrate, {"name": "full"})
    assert Counter(state for state, _ in states(orchestrate, full).values())["pending"] == 3
    drain(backlog_of(plan_of(orchestrate, full)))
    assert CAPTION not in orchestrate("report", full).stdout
    copied.write_text(text)
    assert records(orchestrate, "report", copied) == table


class KilledError(Exception):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_kills_at_random_writes_change_neither_survivors_nor_table(halved, orchestrate, seed):
    plan, rng, kills = (
        plan_of(orchestrate, path := tiny_search(orchestrate)),
        random.Random(seed),
        0,
    )
    replace = os.replace

    def maybe_die(source, target):
        if "trials" in str(target) and rng.random() < 0.12:
            raise KilledError
        replace(source, target)

    while not (backlog := backlog_of(plan)).is_done:
        rng.shuffle(backlog.waiting)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "replace", maybe_die)
            try:
                drain(backlog)
            except KilledError:
                kills += 1
        for entry in backlog.running.values():
            entry.claim.release()
    assert kills
    assert states(orchestrate, path) == states(*halved[:2])
    assert records(orchestrate, "report", path) == records(halved[0], "report", halved[1])


def made_up(orchestrate, merits):
    """A plan, and a way to end an attempt with `merits[lr][seed]` or a failure."""
    content = yaml.safe_load((path := tiny_search(orchestrate)).read_text())
    content["grid"] |= {"seed": [0, 1], "moving_average": [False, True]}
    path.write_text(yaml.safe_dump(content))
    plan = plan_of(orchestrate, path)

    def work(backlog, files):
        spec = files.read_spec()
        if isinstance(given := merits[spec.settings["lr"]][spec.settings["seed"]], Failure):
            return backlog.settle(spec.id, given)
        if step := backlog.rounds.pause_at[spec.id]:
            write_json(files.validations, {"step": step, "merits": [[2, given]]})
            return backlog.settle(spec.id, None)
        assert not (files.folder / "companions.json").exists()
        finished.append(spec.settings["lr"])
        return backlog.settle(spec.id, Failure(DIVERGED, "nothing was trained"))

    finished = []
    return plan, work, finished


@pytest.mark.parametrize("jobs", [1, 3])
def test_any_number_of_jobs_keep_the_best_mean_over_seeds(orchestrate, monkeypatch, jobs):
    monkeypatch.setattr("orchestrator.execution.backlog.CLAIM_RETRY_SECONDS", 0)
    diverged = Failure(DIVERGED, "nan")
    merits = {1e-5: (0.9, 0.1), 1e-4: (0.6, 0.6), 1e-3: (0.5, 0.7), 1e-2: (1.0, diverged)}
    plan, work, finished = made_up(orchestrate, merits)
    backlogs, rng, running = [backlog_of(plan) for _ in range(jobs)], random.Random(0), []
    while not all(backlog.is_done for backlog in backlogs):
        if files := (backlog := rng.choice(backlogs)).take():
            running.append((backlog, files))
        if running and rng.random() < 0.7:
            work(*running.pop(rng.randrange(len(running))))
    assert finished == [1e-4] * 4  # the first wins the tie


def test_a_failed_rival_holds_its_round_and_no_job_waits_for_it(orchestrate):
    merits = dict.fromkeys([1e-5, 1e-4, 1e-3], (0.5, 0.5)) | {1e-2: (0.5, Failure(BUG, "oops"))}
    plan, work, finished = made_up(orchestrate, merits)
    backlog = backlog_of(plan)
    launch, roles = Launch.next_in(backlog.store), Halving(backlog.store, plan.trials).roles
    workload = Workload(list(plan.specs.values()), {}, roles)
    launch.create(plan.grid, workload, Request(), plan.workspace)
    while not backlog.is_done:
        assert launch.has_work_left()
        work(backlog, backlog.take())
    assert not (finished or launch.has_work_left())
    assert not conclude(backlog.store, plan.trials, print)
    launch.forget_failures()
    assert launch.has_work_left()


@pytest.mark.slow
def test_a_killed_run_through_ray_ends_as_an_unbroken_one(halved, orchestrate):
    path = tiny_search(orchestrate)
    with started(orchestrate, "run", path):
        wait_until(lambda: len(list(orchestrate.results.glob("trials/*/validations.json"))) >= 2)
    said = orchestrate.spawn("run", path).stderr
    assert "All other trials are finished." in said
    assert re.search(r"\[\d/\d] .+: stopped", said)
    assert states(orchestrate, path) == states(*halved[:2])
    assert records(orchestrate, "report", path) == records(halved[0], "report", halved[1])
    assert not any(launch.has_work_left() for launch in Launch.all_in(Store(orchestrate.results)))
