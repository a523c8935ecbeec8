"""A rank that fails, dies or hangs ends the job on all nodes, and the cause is named."""

import signal
import socket
from pathlib import Path

import pytest
from plugins.accidents import accident
from support import QUICK, Command, cli, read_json, slow

from inpaintlab.distributed import supervisor, worker

SOON = "hang_minutes=0.05"


@pytest.fixture
def train(tiny):
    return [*tiny, *QUICK, "run_dir=run"]


def with_short_deadlines():
    supervisor.STOP_SECONDS = supervisor.GRACE_SECONDS = 2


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
        ("SIGSTOP", ["hangs", "Rank 1 has shown no stack"]),
        ("test", ["hangs", "Rank 1 was here", "in endless_loop", "hang_minutes"]),
        pytest.param("error", ["Rank 1", "ValueError: in the second step"], marks=pytest.mark.slow),
        pytest.param("loop", ["hangs", "Rank 1 was here", "in endless_loop"], marks=pytest.mark.slow),
    ],
)
def test_an_accident_in_one_rank_ends_both(train, kind, words):
    outcome = Command(*train, "devices=2", SOON, *accident(kind), setup=with_short_deadlines).finish(120)
    require_named([outcome], *words)


@pytest.mark.parametrize("workers", [0, 1])
def test_storage_that_stalls_ends_a_single_process(train, workers):
    outcome = Command(*train, "steps=40", f"workers={workers}", SOON, *accident("loader", rank=0)).finish(120)
    require_named([outcome], "hangs")


@pytest.mark.parametrize(("kind", "devices"), [("compile", 2), ("slow start", 2), ("slow metric", 1)])
def test_slow_work_outside_the_batches_is_no_hang(train, kind, devices):
    cli(
        *train, f"devices={devices}", SOON, *accident(kind, rank=None if kind == "compile" else devices - 1)
    ).succeeded()


def test_a_dataset_that_is_slow_to_build_in_a_worker_is_no_hang(photos):
    sides = [f"+dataset.{side}={{_target_:accidents.SlowInWorkers,root:{photos}/{side}}}" for side in ("train", "val")]
    cli("train", *QUICK, "dataset=torch", *sides, "workers=1", SOON).succeeded()
    assert Path("rebuilt").exists()


def test_the_cause_that_nccl_gives_last_is_kept():
    error = RuntimeError(
        "NCCL error in: ProcessGroupNCCL.cpp:1, unhandled system error, NCCL version 2.27.3\n"
        "ncclSystemError: System call (e.g. socket, malloc) or external library call failed or device error.\n"
        "Last error:\nError while creating shared memory segment /dev/shm/nccl-a (size 9637888)"
    )
    assert "creating shared memory segment /dev/shm" in worker.outcome_of(error, world_size=2).reason


def test_every_node_names_a_failure_before_the_first_step(train, monkeypatch):
    words = *train, *accident("early", rank=0)
    nodes = [Command(*words, env=node, setup=with_short_deadlines) for node in two_nodes("srun", monkeypatch)]
    require_named([node.finish(60) for node in nodes], "while it is built")


@pytest.mark.parametrize("node", [0, slow(1)])
def test_a_node_that_never_starts_ends_the_other(train, monkeypatch, node):
    alone = Command(*train, SOON, env=two_nodes("srun", monkeypatch)[node], setup=with_short_deadlines)
    alone.finish(60).refused("between the ranks")


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("error", ["ValueError: in the second step"]),
        pytest.param("SIGKILL", ["killed by SIGKILL"], marks=pytest.mark.slow),
        pytest.param("SIGSTOP", ["hangs"], marks=pytest.mark.slow),
    ],
)
def test_a_failure_under_torchrun_is_named_and_forgotten_by_the_next_attempt(train, monkeypatch, kind, words):
    nodes = two_nodes("torchrun", monkeypatch)
    options = *accident(kind), *([SOON] if kind == "SIGSTOP" else [])
    first, second = (Command(*train, *options, env=node, setup=with_short_deadlines) for node in nodes)
    require_named([first.finish(120)], *words)
    assert second.finish(0 if kind == "SIGSTOP" else 120).code != 0
    for node in [Command(*train, env=node) for node in nodes]:
        node.finish().succeeded()
    assert read_json("run/status.json")["error"] is None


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
