"""A rank that fails, dies or hangs ends the job on all nodes, and the cause is named."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from plugins.accidents import accident
from support import QUICK, Command, cli, read_json

from inpaintlab import liveness
from inpaintlab.launch import ending, ranks, supervisor, watch
from inpaintlab.launch.board import Board

SOON = "hang_minutes=0.1"


@pytest.fixture
def train(tiny):
    return [*tiny, *QUICK, "run_dir=run"]


def with_short_deadlines():
    ending.STOP_SECONDS = watch.GRACE_SECONDS = supervisor.GRACE_SECONDS = ranks.GRACE_SECONDS = 2


def two_nodes(launcher, monkeypatch):
    """What each is told by `srun --nodes=2` or by torchrun."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    if launcher == "torchrun":
        shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "1", "LOCAL_RANK": "0"}
        return [shared | {"RANK": node, "GROUP_RANK": node} for node in "01"]
    Path("scontrol").write_text("#!/bin/sh\necho localhost localhost\n")
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    shared |= {"SLURM_JOB_ID": "7", "SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NUM_TASKS": "2"}
    return [shared | {"SLURM_STEP_NODELIST": "n[0-1]", "SLURM_NODEID": node} for node in "01"]


def require_named(outcomes, *words):
    for outcome in outcomes:
        assert outcome.code == 1 and "gloo" not in outcome.output.lower(), outcome.output
        assert all(word in outcome.output for word in words), outcome.output
    status = read_json("run/status.json")
    assert status["state"] == "failed" and all(word in status["error"] for word in words), status
    assert "gloo" not in Path("run/train.log").read_text()


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("SIGKILL", ["rank 1", "killed by SIGKILL"]),
        ("SIGSTOP", ["Rank 1", "no sign of life"]),
        ("test", ["hangs", "rank 0: waiting for other ranks", "rank 1: in endless_loop", "hang_minutes"]),
        pytest.param("error", ["Rank 1", "ValueError: in the second step"], marks=pytest.mark.slow),
        pytest.param("loop", ["hangs", "rank 1: in endless_loop"], marks=pytest.mark.slow),
    ],
)
def test_an_accident_in_one_rank_ends_both(train, kind, words):
    outcome = Command(*train, "devices=2", SOON, *accident(kind), setup=with_short_deadlines).finish(120)
    require_named([outcome], *words)


def test_a_stuck_loader_ends_a_single_process(train):
    outcome = Command(*train, "workers=1", SOON, *accident("loader", rank=0)).finish(120)
    require_named([outcome], "hangs", "waiting for the loader")


def test_a_note_that_is_being_replaced_can_always_be_read(tmp_path):
    board = Board(tmp_path, 2)
    board.post(1, {"idle": 0})
    with ThreadPoolExecutor() as pool:
        posting = pool.submit(lambda: all(board.post(1, {"idle": tick}) for tick in range(500)))
        while not posting.done():
            assert board.pulse(1)
    assert posting.result() and [path.name for path in tmp_path.iterdir()] == ["1"]


def test_a_rank_that_goes_unheard_for_a_moment_is_not_taken_for_idle(tmp_path, monkeypatch):
    monkeypatch.setattr(liveness, "open_loaders", 1)
    watcher, waiting = watch.Watch(Board(tmp_path, 2), 0, 1, print), {"idle": 600, "place": "waiting"}
    assert watcher._hang(waiting) is None
    monkeypatch.setattr(watch, "GRACE_SECONDS", 0)
    assert "hangs" in watcher._hang(waiting).reason


def test_a_long_compile_is_no_hang(train):
    cli(*train, "devices=2", SOON, *accident("compile")).succeeded()


def test_a_node_hears_that_node_0_has_failed_before_they_met(train, monkeypatch):
    nodes = two_nodes("srun", monkeypatch)
    outcomes = [cli(*train, *accident("early", rank=0), env=node, setup=with_short_deadlines) for node in nodes]
    require_named(outcomes, "before the ranks have met")


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("error", ["ValueError: in the second step"]),
        pytest.param("SIGKILL", ["Rank 1 has gone"], marks=pytest.mark.slow),
        pytest.param("SIGSTOP", ["Rank 1", "no sign of life"], marks=pytest.mark.slow),
    ],
)
def test_a_failure_under_torchrun_is_named_and_forgotten_by_the_next_attempt(train, monkeypatch, kind, words):
    nodes = two_nodes("torchrun", monkeypatch)
    options = *accident(kind), *([SOON] if kind == "SIGSTOP" else [])
    first, second = (Command(*train, *options, env=node, setup=with_short_deadlines) for node in nodes)
    require_named([first.finish(120)], *words)
    assert second.finish(120 if kind == "error" else 0).code != 0
    for node in [Command(*train, env=node) for node in nodes]:
        node.finish().succeeded()
    assert not list(Path("run").glob(".ranks-*/failure"))


@pytest.mark.parametrize(
    ("devices", "kind", "saved"),
    [(1, "loop", 0), (2, "SIGSTOP", 2), pytest.param(2, "loop", 0, marks=pytest.mark.slow)],
)
def test_sigterm_ends_a_stuck_job_and_saves_if_it_can(train, devices, kind, saved):
    setup = None if saved else with_short_deadlines
    running = Command(*train, "steps=9", f"devices={devices}", *accident(kind, devices - 1), setup=setup)
    running.wait_until(Path("stuck").exists)
    running.signal(signal.SIGTERM)
    outcome = running.finish(60)
    assert (outcome.code, "could not stop in time" in outcome.output) == (128 + signal.SIGTERM, not saved)
    status = read_json("run/status.json")
    assert (status["state"], status["step"]) == ("interrupted", saved)
