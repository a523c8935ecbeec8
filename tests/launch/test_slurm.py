"""A study and a sweep through a real SLURM. See slurm.sh for what it needs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from slurm_cluster import slurm_cluster
from support import PLUGINS, Command, assert_same_run, cli, logged_step, read_json
from wandb_account import assert_shows, wandb_account, wandb_command
from wandb_server import KEY

pytestmark = pytest.mark.slow


@pytest.fixture
def slurm():
    with slurm_cluster():
        yield


def test_jobs_that_time_out_or_are_pre_empted_requeue_and_finish(slurm, tiny):
    """The cells nap through each step, so that they outlast a two-minute limit on any machine."""
    Path("study.yaml").write_text(json.dumps({"question": "?", "grids": [{"sweep": ["seed=0,1"]}]}))
    cells = [*tiny[1:], "--config-dir", PLUGINS, "model=troublesome", "steps=260", "devices=2"]
    limits = "cluster=slurm", "hydra.launcher.timeout_min=2", "hydra.launcher.signal_delay_s=20"
    study = Command("study", ".", *cells, *limits, "run_dir=out", env={"NAP_SECONDS": "0.5"})

    study.wait_until(lambda: any(logged_step(run) > 5 for run in Path("out").glob("*seed1*")))
    jobs = subprocess.check_output(["squeue", "--noheader", "--array", "--format=%i"], text=True).split()
    subprocess.run(["scontrol", "requeue", next(job for job in jobs if job.endswith("_1"))], check=True)
    (pre_empted,) = Path("out").glob("*seed1*")
    study.wait_until(lambda: read_json(pre_empted / "status.json")["state"] == "interrupted")
    assert read_json(pre_empted / "status.json")["step"] > 5

    study.finish(1200).succeeded()
    assert Path("out/report/report.html").exists()
    for seed in (0, 1):
        (run,) = Path("out").glob(f"*seed{seed}*")
        assert len(read_json(run / "provenance.json")["starts"]) > 1
        cli("train", *cells, f"seed={seed}", f"run_dir=unbroken{seed}").succeeded()
        assert_same_run(run, f"unbroken{seed}")


def test_a_sweep_on_two_nodes_outlasts_its_time_limit_a_pre_emption_and_a_wandb_outage(slurm, tiny):
    """Each cell naps for longer than its four minutes, so it is timed out on any machine."""
    grid = [*tiny, "--config-dir", PLUGINS, "model=troublesome", "steps=560", "val_every=100"]
    grid += ["-m", "optimizer.lr=0.001,0.002", "seed=0,1"]
    limits = "cluster=slurm", "nodes=2", "hydra.launcher.timeout_min=4", "hydra.launcher.signal_delay_s=40"

    def cells_that_logged(words):
        return sum(words in path.read_text() for path in Path("out").glob("*/train.log"))

    with wandb_account() as server:
        Path("netrc").unlink()
        wandb_command("login", KEY)
        sweep = Command(*grid, *limits, "logger=wandb", "run_dir=out", env={"NAP_SECONDS": "0.5"})
        sweep.wait_until(lambda: sum(len(run.history) > 5 for run in list(server.runs.values())) == 4, 400)

        subprocess.run(
            ["srun", "--partition=urgent", "--nodes=2", "--cpus-per-task=8", "true"], check=True, timeout=200
        )
        sweep.wait_until(lambda: any(run.ends[-2:] == ["preempting", 143] for run in server.runs.values()), 60)

        server.become("hanging")
        sweep.wait_until(lambda: cells_that_logged("goes on offline") == 4, 600)
        server.become("up")
        sweep.finish(1200).succeeded()

    assert sum("this job is timed-out" in path.read_text() for path in Path("out/.launches").rglob("*_0_log.out")) >= 3
    cli(*grid, "devices=2", "run_dir=unbroken").succeeded()
    cells = sorted(Path("out").glob("troublesome*"))
    for cell in cells:
        assert_same_run(cell, Path("unbroken", cell.name))
    assert {assert_shows(server, cell) for cell in cells} == set(server.runs.values()) and len(server.runs) == 4


def test_srun_starts_one_rank_for_each_task(slurm, tiny):
    subprocess.run(
        ["srun", "--nodes=2", sys.executable, "-m", "inpaintlab", *tiny, "run_dir=srun"], check=True, timeout=300
    )
    cli(*tiny, "devices=2", "run_dir=local").succeeded()
    assert_same_run("srun", "local")
