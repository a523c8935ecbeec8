"""`cluster=gpus`, on pretended GPUs and on real cores."""

import os
import signal
from collections import Counter
from pathlib import Path

import pytest
from plugins.observers import read_visits
from support import QUICK, Command, cli, logged_step, read_json

from inpaintlab.launch import gpus

NAP = {"NAP_SECONDS": "0.15"}
FOUR = NAP | {"CUDA_VISIBLE_DEVICES": "2,3,5,7"}


def with_private_locks():
    gpus.LOCKS = Path("locks").resolve()


@pytest.fixture
def sweep(tiny):
    return [*tiny, *QUICK, "-m", "cluster=gpus", "accelerator=auto", "+callbacks.v._target_=observers.Visit"]


def start(*words, env):
    return Command(*words, env=env, setup=with_private_locks)


def most_at_once(visits, place="gpus"):
    """For each GPU or CPU, the most cells that ever trained on it at the same time."""
    most = Counter()
    for visit in visits:
        beside = [other for other in visits if other["began"] <= visit["began"] <= other["last_seen"]]
        most |= Counter(name for other in beside for name in other[place])
    return dict(most)


def test_twelve_cells_use_four_gpus_and_overbook_none_beside_a_second_sweep_and_a_kill(sweep):
    first = start(*sweep, "seed=range(12)", "run_dir=first", env=FOUR)
    second = start(*sweep, "seed=range(3)", "run_dir=second", "steps=10000", env=FOUR | {"CUDA_VISIBLE_DEVICES": "3,5"})
    for _ in range(3):  # Its third cell can only start on a GPU that a killed one has freed.
        second.wait_until(lambda: any(not visit["was_killed"] for visit in read_visits("second")))
        victim = next(visit for visit in read_visits("second") if not visit["was_killed"])
        os.kill(victim["pid"], signal.SIGKILL)
        Path(victim["folder"], "killed").touch()
    assert second.finish().refused("SIGKILL").output.count("killed by SIGKILL") == 3
    first.finish().succeeded()
    assert len(list(Path("first").glob("*/results.json"))) == 12
    assert set(most_at_once(read_visits("first"))) == set("2357")
    assert most_at_once(read_visits("first") + read_visits("second")) == dict.fromkeys("2357", 1)


def test_small_cells_share_a_gpu_and_large_ones_take_several(sweep):
    one = {"NAP_SECONDS": "0.5", "CUDA_VISIBLE_DEVICES": "1"}
    start(*sweep, "seed=range(4)", "cluster.cells_per_gpu=3", "run_dir=small", env=one).finish().succeeded()
    assert most_at_once(read_visits("small")) == {"1": 3}
    start(*sweep, "seed=0,1", "devices=1,2", "run_dir=large", env=FOUR).finish().succeeded()
    assert sorted(len(visit["gpus"]) for visit in read_visits("large")) == [1, 1, 2, 2]
    assert set(most_at_once(read_visits("large")).values()) == {1}
    start(*sweep, "devices=2", env=one).finish().refused("devices=2", "shows 1")


def test_a_sweep_that_is_killed_frees_its_gpus(sweep):
    one = NAP | {"CUDA_VISIBLE_DEVICES": "0"}
    killed = start(*sweep, "steps=10000", "run_dir=killed", env=one)
    killed.wait_until(lambda: read_visits("killed"))
    waiting = start(*sweep, "run_dir=next", env=one)
    killed.signal(signal.SIGKILL)
    waiting.finish(60).succeeded()
    assert killed.finish().code == -signal.SIGKILL and not killed.processes()


def test_without_gpus_each_cell_has_a_core_of_its_own(sweep):
    cores = sorted(os.sched_getaffinity(0))
    start(*sweep, "seed=range(3)", env=NAP).finish().succeeded()
    visits = read_visits("runs")
    assert [len(visit["cpus"]) for visit in visits] == [1] * 3
    assert most_at_once(visits, "cpus") == dict.fromkeys(cores[:3], 1)


def test_sigterm_saves_the_running_cells_and_the_same_command_finishes_all(sweep):
    command = *sweep, "seed=range(3)", "steps=12"
    running = start(*command, env=NAP | {"CUDA_VISIBLE_DEVICES": "0,1"})
    running.wait_until(lambda: sum(logged_step(run) > 0 for run in Path("runs").glob("*seed*")) == 2)
    running.signal(signal.SIGTERM)
    assert running.finish(60).code == 128 + signal.SIGTERM
    assert [read_json(path)["state"] for path in Path("runs").glob("*/status.json")].count("interrupted") == 2
    output = cli(*command, setup=with_private_locks).succeeded().output
    assert (output.count("Resuming"), output.count("Starting")) == (2, 1)


@pytest.mark.parametrize("other", ["nodes=2", "hydra/launcher=joblib", "cluster.cells_per_gpu=0"])
def test_what_it_cannot_do_is_refused(sweep, other):
    cli(*sweep, other).refused("cluster")
