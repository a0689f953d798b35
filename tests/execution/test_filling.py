"""Several trials on one GPU, unasked. The GPUs are stand-ins; tests/cuda has the real gauge."""

import os
import random
import re
from collections import Counter
from dataclasses import replace

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.halving import backlog_of
from benchmarks.local_cluster import STAND_INS, WITH_STAND_INS, wait_until
from orchestrator.cost.filling import Measurements, Room
from orchestrator.execution import worker
from orchestrator.execution.backlog import Backlog
from orchestrator.execution.blame import Blame
from orchestrator.execution.cards import Cards, room_for_guests
from orchestrator.execution.failures import BUG, LOST_WORKER, OUT_OF_MEMORY, Failure
from orchestrator.execution.launch import Launch
from orchestrator.execution.places import Place
from orchestrator.execution.resources import Capacity, Request
from orchestrator.results.store import Store
from trainer.errors import DIVERGED
from trainer.runtime.gauge import Load

from ..orchestrator.test_combining import plan_of
from ..orchestrator.test_halving import drain, states, tiny_search
from ..reporting.support import records
from ..support import Command, assert_same_outcome, train
from .support import started, trials_in

GB = 10**9
ROOM = Room(cores=8, host_bytes=32 * GB)
IDLE = {"busy": 0.1, "gpu_memory": 0.05, "cores": 1.0, "host_bytes": 2 * GB}
BUSY = IDLE | {"busy": 0.95}
FRAGILE = str(STAND_INS / "fragile.py")
IDLE_GPUS = WITH_STAND_INS | {"PRETEND_GPUS": "1", "PRETEND_BUSY": "0.4"}


@pytest.mark.parametrize(
    ("load", "count"),
    [
        ({}, 4),
        ({"busy": 0.0}, 4),
        ({"busy": 0.4}, 2),
        ({"busy": 0.5}, 1),
        ({"gpu_memory": 0.25}, 3),
        ({"gpu_memory": 0.9}, 1),
        ({"cores": 3.5}, 2),
        ({"host_bytes": 14 * GB}, 1),
    ],
)
def test_the_scarcest_resource_sets_the_number_at_once(load, count):
    assert ROOM.holds(IDLE | load) == count


def test_the_users_choice_wins(tmp_path):
    nodes = [Capacity(16, 2, 64 * GB), Capacity(4, 0)]
    assert room_for_guests(nodes, Request()) == ROOM
    assert room_for_guests(nodes, Request(cpus_per_rank=4)).holds(IDLE) == 2
    for request in (Request(trials_per_gpu=1), Request(trials_per_gpu=2), Request(ranks=2)):
        assert room_for_guests(nodes, request) is None
    for line, fills in [("", True), ("trials_per_gpu: 1", False)]:
        (profile := tmp_path / "profile.yaml").write_text(f"time: 1h\n{line}")
        assert Place.choose(profile).request.fills_gpus == fills


def test_a_measurement_covers_other_rates_and_smaller_batches_only(make_spec):
    found, usual = Measurements(), make_spec().settings
    found.note(usual | {"batch_per_domain": 64}, 2)
    found.note(usual | {"batch_per_domain": 16}, 4)
    drawn = usual | {"lr": 0.1, "dropout": 0.5, "seed": 9, "held_out": ["photo"]}
    counts = [found.at_once(drawn | {"batch_per_domain": size}) for size in (8, 16, 17, 65)]
    assert counts == [4, 4, 2, None]
    for change in ({"image_size": 224}, {"finetune": "lora"}, {"method": "miro"}, {"steps": 9}):
        assert found.at_once(usual | change) is None


def test_a_workers_first_trial_counts_for_its_memory_only_unless_it_is_long(monkeypatch):
    monkeypatch.setattr(worker, "_first_loads", {})
    first, second = Load(60, 0.1, 0.3, 4, GB), Load(15, 0.9, 0.2, 1, GB)
    assert worker._typical(first, "kind") is None
    assert worker._typical(second, "kind") == replace(second, gpu_memory=0.3)
    assert worker._typical(replace(first, seconds=3600), "other").busy == 0.1


@pytest.fixture(scope="module")
def simulate(make_spec, tmp_path_factory):
    first = make_spec()

    def run(kinds, gpu_count=1, room=9, cause=OUT_OF_MEMORY, bad=(), seed=0):
        """Workers act in a random order. Each kind but `busy` fails beyond `room` on a card.

        Returns the states, each attempt's trial and most workers, and the `Cards`.
        """
        store, rng = Store(tmp_path_factory.mktemp("cards")), random.Random(seed)
        specs = [
            replace(first, id=f"{at:016}", settings=first.settings | {"method": kind, "lr": at})
            for at, kind in enumerate(kinds)
        ]
        backlog = Backlog(store, specs, print, Blame(print, expected=gpu_count))
        cards, attempts = Cards(backlog, ROOM, store.root / "record.json"), []
        workers = [{"on": (f"GPU {gpu}",), "owns": True} for gpu in range(gpu_count)]
        for _ in range(5000):
            if backlog.is_done:
                return [store.state(spec.id) for spec in specs], attempts, cards
            workers += [{"on": devices, "owns": False} for devices in cards.add_guests()]
            for each in workers:
                each["met"] = max(each.get("met", 0), sum(w["on"] == each["on"] for w in workers))
            each = workers[place := rng.randrange(len(workers))]
            leaves = False
            if (at := each.get("trial")) is None:
                files, each["met"] = cards.take(each["on"]), 0
                each["trial"] = files and int(files.folder.name)
                leaves = not files and cards.is_too_crowded(each["on"])
            elif rng.random() < 0.2:
                leaves = at in bad or each["met"] > room
                if not leaves:
                    store.trial(specs[at].id).result.touch()
                failure = Failure(cause, "no") if leaves else None
                cards.settle(
                    each["on"], specs[at].id, failure, BUSY if kinds[at] == "busy" else IDLE
                )
                attempts.append((each.pop("trial"), each["met"]))
            if leaves and not each["owns"]:
                cards.remove_guest(workers.pop(place)["on"])
        pytest.fail("The trials never ended.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Backlog, "_report_acceleration_note", lambda *_: None)  # results are empty
        patch.setattr("os.fsync", lambda _: None)
        yield run


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(["idle", "idle", "also idle", "busy"]), min_size=12, max_size=24),
    st.integers(1, 3),
    st.integers(1, 4),
    st.sampled_from([OUT_OF_MEMORY, LOST_WORKER, BUG]),
    st.integers(0, 99),
)
def test_crowding_fails_no_trial_and_blames_no_gpu(simulate, kinds, gpu_count, room, cause, seed):
    ends, attempts, cards = simulate(kinds, gpu_count, room, cause, seed=seed)
    assert set(ends) == {"finished"}
    assert max(Counter(at for at, _ in attempts).values()) <= 2
    assert all(met == 1 for at, met in attempts if kinds[at] == "busy")
    assert not (cards.backlog.fruitless or any(cards.backlog.blame.streaks.values()))


def test_idle_trials_fill_a_card_once_one_is_measured_and_thin_out_until_they_fit(simulate):
    _, attempts, _ = simulate(["idle"] * 30)
    assert (attempts[0][1], max(met for _, met in attempts)) == (1, 4)
    _, attempts, _ = simulate(["idle"] * 30, room=2)
    assert max(met for _, met in attempts) > 2
    assert max(met for _, met in attempts[-15:]) == 2


@pytest.mark.parametrize(("cause", "alone"), [(OUT_OF_MEMORY, [1]), (DIVERGED, [])])
def test_a_trial_that_also_fails_alone_has_failed(simulate, cause, alone):
    ends, attempts, _ = simulate(["idle"] * 8, cause=cause, bad={4})
    assert ends == ["finished"] * 4 + ["failed"] + ["finished"] * 3
    first, *later = [met for at, met in attempts if at == 4]
    assert first > 1 and later == alone


def test_the_last_trial_goes_to_an_empty_card(make_spec, tmp_path):
    specs = [make_spec(lr=rate) for rate in (0.1, 0.2, 0.3)]
    cards = Cards(Backlog(Store(tmp_path), specs, print), ROOM, tmp_path / "record.json")
    cards.measurements.note(specs[0].settings, 4)
    one, other = ("GPU 0",), ("GPU 1",)
    taken = [(one, cards.take(one)), (other, cards.take(other))]
    assert list(cards.add_guests()) == [one, other]
    cards.settle(other, taken.pop()[1].folder.name, None, None)
    assert cards.take(one) is None
    for devices, files in [*taken, (other, cards.take(other))]:
        cards.settle(devices, files.folder.name, None, None)


def test_plan_says_what_filling_saves(orchestrate, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda _: None)
    (profile := orchestrate.folder / "profile.yaml").write_text("gpus_per_node: 2")
    grid = orchestrate.grid(grid={"method": ["erm", "coral"]})
    assert "Filling GPUs: 6 trials are of a kind that no run has measured" in (
        orchestrate("plan", grid, "--cluster", profile).stdout
    )
    spec, store = next(iter(plan_of(orchestrate, grid).specs.values())), Store(orchestrate.results)
    cards = Cards(Backlog(store, [spec], print), ROOM, Launch.next_in(store).sharing_record)
    cards.settle(gpu := ("GPU 0",), cards.take(gpu).folder.name, None, IDLE)
    text = orchestrate("plan", grid, "--cluster", profile).stdout
    assert re.search(r"GPUs: 3 of these .+ up to 4 will share .+ up to 75% .+ 3 trials are", text)
    for options in (["--cluster", profile, "--trials-per-gpu=1"], ["--device=cpu"]):
        assert "Filling" not in orchestrate("plan", grid, *options).stdout


def write_at_once(path, value):
    path.with_suffix(".new").write_text(str(value))
    path.with_suffix(".new").replace(path)


@pytest.mark.slow
@pytest.mark.skipif(os.cpu_count() < 2, reason="two trials at once need two cores")
def test_a_guest_joins_through_ray_and_leaves_when_memory_runs_out(orchestrate, tmp_path):
    def count(text):
        logs = [files.log for files in trials_in(orchestrate) if files.log.exists()]
        return sum(text in path.read_text() for path in logs)

    def finished():
        return {files for files in trials_in(orchestrate) if files.result.exists()}

    axes = {"seed": [0, 1, 2], "moving_average": [False, True]}
    grid = orchestrate.grid(grid=axes, method=FRAGILE, steps=30, eval_every=10, checkpoint_every=5)
    write_at_once(pace := tmp_path / "pace", 0.05)
    write_at_once(room := tmp_path / "room", 2)
    env = IDLE_GPUS | {"FAULTS": str(tmp_path), "CUDA_VISIBLE_DEVICES": "3"}
    with started(orchestrate, "run", grid, env=env) as run:
        wait_until(lambda: list(orchestrate.results.glob("launches/*/gpu-sharing-*")))
        write_at_once(pace, 3)  # so that trials are left when the guest is ready
        wait_until(lambda: len(list(tmp_path.glob("on-*-3.*"))) == 2)
        shared = {files for files in trials_in(orchestrate) if files.progress.exists()}
        write_at_once(pace, 0.1)
        wait_until(lambda: shared <= finished())
        assert not count("out of memory")
        write_at_once(room, 1)
        wait_until(lambda: count("out of memory"))
        pace.unlink()
        said = run.communicate()[1]
    assert run.returncode == 0, said
    assert "busy for 40% of the time, with 5% of its memory. Up to 2 such" in said
    assert re.search("out of memory on GPU 3 of .+ at most 1 at once", said)
    assert (len(finished()), len(shared), count("Running on GPU 3 of")) == (18, 4, 9)
    retried = {files for files in finished() if "out of memory" in files.log.read_text()}
    for files in shared | retried:
        assert_same_outcome(files, train(files.read_spec(), tmp_path / files.folder.name))


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [1, pytest.param(2, marks=pytest.mark.exhaustive)])
def test_halving_on_slurms_shared_gpus_ends_as_in_one_process(login, tmp_path, nodes):
    def search(orchestrate):
        path = tiny_search(orchestrate, method=FRAGILE)
        content = yaml.safe_load(path.read_text())
        content["grid"]["seed"] = list(range(2 + 2 * nodes))
        path.write_text(yaml.safe_dump(content))
        return path

    write_at_once(pace := tmp_path / "pace", 0.2)
    write_at_once(tmp_path / "room", 2)
    env, grid = IDLE_GPUS | {"FAULTS": str(tmp_path)}, search(login)
    login.submit(grid, env=env, nodes=nodes, gpus_per_node=1, cpus_per_node=2)
    wait_until(lambda: list(login.results.glob("launches/*/gpu-sharing-*")), 600)
    write_at_once(pace, 8)
    wait_until(lambda: len(list(tmp_path.glob("on-*"))) == 2 * nodes, 600)
    assert set(Counter(path.stem for path in tmp_path.glob("on-*")).values()) == {2}
    pace.unlink()
    login.await_empty_queue()
    assert "All other trials are finished." in login("logs", grid).stdout

    (folder := tmp_path / "alone").mkdir()
    alone = Command(folder, login.cache, login.images)
    drain(backlog_of(plan_of(alone, same := search(alone))))
    assert states(login, grid) == states(alone, same)
    assert records(login, "report", grid) == records(alone, "report", same)
