"""Failures and layouts on a real SLURM with two nodes and KillOnBadExit=1. See slurm.sh for what it needs."""

import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest
from plugins.accidents import accident
from slurm_cluster import slurm_cluster
from support import PLUGINS, QUICK, Command, assert_same_run, cli, logged_step, read_json

pytestmark = pytest.mark.slow


@pytest.fixture
def train(tiny, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PLUGINS))
    with slurm_cluster("MaxArraySize=2"):
        yield [*tiny, *map(str, QUICK)]


def jobs():
    return subprocess.check_output(["squeue", "--noheader", "--array", "--format=%i"], text=True).split()


def last_state():
    subprocess.run('while [ -n "$(squeue --noheader)" ]; do sleep 1; done', shell=True, check=True, timeout=90)
    return re.findall(r"JobState=(\w+)", subprocess.check_output(["scontrol", "show", "jobs"], text=True))[-1]


@pytest.mark.parametrize(
    ("kind", "rank", "words"),
    [("early", 0, "while it is built"), ("SIGKILL", 1, "killed by SIGKILL"), ("SIGSTOP", 1, "hangs")],
)
def test_an_accident_on_one_node_fails_the_job_with_its_cause(train, kind, rank, words):
    cli(*train, "cluster=slurm", "nodes=2", "run_dir=run", "hang_minutes=0.3", *accident(kind, rank)).refused(words)
    assert words in read_json("run/status.json")["error"] and last_state() == "FAILED"


@pytest.mark.parametrize("layout", [["nodes=2"], ["devices=2", "hydra.launcher.tasks_per_node=2"]], ids=str)
def test_a_job_of_several_tasks_requeues_itself(train, layout):
    command = [*train, "steps=40"]
    running = Command(*command, "cluster=slurm", *layout, "run_dir=run", env={"NAP_SECONDS": "0.3"})
    running.wait_until(lambda: logged_step("run") > 3)
    subprocess.run(["scancel", "--signal=USR2", *jobs()], check=True)
    running.finish(600).succeeded()
    assert len(read_json("run/provenance.json")["starts"]) == 2
    cli(*command, "devices=2", "run_dir=unbroken").succeeded()
    assert_same_run("run", "unbroken")


def test_a_sweep_larger_than_an_array_waits_for_the_jobs_that_were_not_cancelled(train):
    running = Command(*train, "-m", "seed=0,1,2", "steps=60", "cluster=slurm", env={"NAP_SECONDS": "0.5"})
    running.wait_until(lambda: any(logged_step(run) > 1 for run in Path("runs").glob("*seed0*")))
    subprocess.run(["scancel", next(job for job in jobs() if job.endswith("_0"))], check=True)
    running.finish(600).refused("was cancelled")
    states = [read_json(path)["state"] for path in sorted(Path("runs").glob("*/status.json"))]
    assert states == ["interrupted", "finished", "finished"]


def test_an_interactive_shell_trains_alone_and_an_srun_in_it_does_not(train):
    command = " ".join([sys.executable, "-m", "inpaintlab", *train])
    Path("typed").write_text(f"{command} run_dir=alone\nsrun --overlap --ntasks=2 {command} run_dir=both\nexit\n")
    ours, theirs = pty.openpty()
    shell = ["srun", "--nodes=1", "--ntasks=2", "--pty", "sh", "-c", "[ $SLURM_PROCID = 1 ] || bash typed > log 2>&1"]
    subprocess.run(shell, stdin=theirs, stdout=theirs, timeout=400, check=True)
    for end in (ours, theirs):
        os.close(end)
    for run, devices in (("alone", 1), ("both", 2)):
        assert read_json(f"{run}/status.json")["state"] == "finished", Path("log").read_text()
        assert f"devices: {devices}\n" in Path(run, "config.yaml").read_text()
