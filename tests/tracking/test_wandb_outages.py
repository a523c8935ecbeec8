"""Training never depends on W&B. The real client talks to a stand-in server that fails in each way."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import PLUGINS, QUICK, Command, cli, logged_step, read_json, slow
from wandb_account import assert_shows, sync_as_told

IMPATIENT = {"WANDB_INIT_TIMEOUT": "1.5", "WANDB_FINISH_TIMEOUT": "1.5"}
STREAMING = "+logger.settings.x_file_stream_transmit_interval=1"


@pytest.fixture
def quick(photos):
    return ["train", *QUICK, "dataset=folder", f"dataset.root={photos}", "logger=wandb", "run_dir=run", STREAMING]


def under_way(server, *arguments, env=None):
    """A run of which the server has some rows."""
    command = Command(*arguments, env={"NAP_SECONDS": "0.1"} | (env or {}))
    command.wait_until(lambda: any(len(run.history) > 2 for run in list(server.runs.values())))
    return command


def status():
    return read_json("run/status.json")


@pytest.mark.slow
def test_a_resume_in_an_outage_goes_on_offline_and_is_synced_as_told(server, quick):
    cli(*quick).succeeded()
    server.become("hanging")
    output = cli(*quick, "steps=4", "devices=2", env=IMPATIENT).succeeded().output
    assert "goes on offline" in output and status()["state"] == "finished"
    server.become("up")
    sync_as_told(output)
    assert_shows(server, "run")
    assert len(server.runs) == 1


def service_of(command):
    """The client's service, which its rank has started."""
    children = (child for process in command.processes() for child in process.children())
    return next(child for child in children if child.name() == "wandb-core")


@pytest.mark.slow
def test_the_next_start_makes_up_for_an_outage_and_for_a_deleted_run(server, quick):
    server.become("failing")
    output = cli(*quick, env=IMPATIENT).succeeded().output
    assert "503" in output and not server.runs
    server.become("up")
    assert "W&B lacks" not in cli(*quick, "steps=3").succeeded().output
    assert_shows(server, "run")
    assert all(path.with_suffix(".wandb.synced").exists() for path in Path("run/wandb").glob("*/*.wandb"))

    server.delete(status()["wandb_id"])
    cli(*quick, "steps=4", env={"WANDB_INIT_TIMEOUT": "3"}).succeeded()
    assert_shows(server, "run")
    assert len(server.runs) == 1


@pytest.mark.slow
def test_a_pre_emption_that_ends_the_clients_service_too_saves_and_is_reported(server, quick):
    command = under_way(server, *quick, "steps=10000")
    parent = psutil.Process(command.process.pid)
    service = service_of(command)
    service.terminate()
    step = logged_step("run")
    command.wait_until(lambda: logged_step("run") > step + 3)
    parent.terminate()
    assert command.finish(60).refused("SIGTERM").code == 143
    (run,) = server.runs.values()
    assert run.ends[-2:] == ["preempting", 143] and run.history[-1]["step"] == status()["step"] > step
    assert run.summary["parameters"] == 111
    cli(*quick, f"steps={status()['step'] + 1}").succeeded()
    assert assert_shows(server, "run") is run


@pytest.mark.parametrize(
    ("state", "devices"),
    [("hanging", 2), slow("refusing", 1), slow("failing", 2)],
)
def test_sigterm_in_an_outage_ends_the_command_and_loses_no_row(server, quick, state, devices):
    command = under_way(server, *quick, "steps=10000", f"devices={devices}")
    server.become(state)
    step = logged_step("run")
    command.wait_until(lambda: logged_step("run") > step + 3)
    command.signal(signal.SIGTERM)
    assert command.finish(60).refused("SIGTERM", "wandb sync").code == 143
    assert status()["state"] == "interrupted" and status()["step"] > step
    server.become("up")
    cli(*quick, f"steps={status()['step'] + 1}").succeeded()
    assert_shows(server, "run")


@pytest.mark.slow
@pytest.mark.parametrize("state", ["hanging", "refusing", "failing", "revoked"])
def test_an_outage_that_lasts_to_the_end_is_synced_as_told(server, quick, state):
    command = under_way(server, *quick, "steps=40", "val_every=10", "logger.upload_weights=true", env=IMPATIENT)
    server.become(state)
    output = command.finish().succeeded().output
    assert status()["state"] == "finished"
    server.become("up")
    sync_as_told(output)
    # `wandb sync` sends the rows from before the outage once more, each under its first number.
    history = server.runs[status()["wandb_id"]].streams["wandb-history.jsonl"]
    first_of_each = {json.loads(line)["_step"]: line for _, line in sorted(history.items(), reverse=True)}
    history.clear()
    history.update(first_of_each)
    assert "model" in [artifact["artifactTypeName"] for artifact in assert_shows(server, "run").artifacts]


@pytest.mark.slow
def test_a_service_that_is_left_uploading_ends_with_the_command_and_has_written_every_row(server, quick):
    command = under_way(server, *quick, "steps=10000")
    service = service_of(command)
    server.become("hanging")
    step = logged_step("run")
    command.wait_until(lambda: logged_step("run") > step + 3)
    command.signal(signal.SIGTERM)
    output = command.finish(60).refused("wandb sync").output
    assert not psutil.wait_procs([service], timeout=30)[1] or service.status() == psutil.STATUS_ZOMBIE
    server.become("up")
    sync_as_told(output)
    assert server.runs[status()["wandb_id"]].history[-1]["step"] == status()["step"]


@pytest.mark.slow
def test_a_key_that_is_revoked_on_the_way_is_not_taken_for_a_delivery(server, quick):
    command = under_way(server, *quick, "steps=10000")
    server.become("revoked")
    command.signal(signal.SIGTERM)
    command.finish(60).refused("wandb sync")
    assert not list(Path("run/wandb").glob("*/*.synced"))


@pytest.mark.slow
def test_a_run_that_began_in_an_outage_is_sent_whole_at_its_end(server, quick):
    server.become("refusing")
    command = Command(*quick, "steps=30", env=IMPATIENT | {"NAP_SECONDS": "0.1", "WANDB_FINISH_TIMEOUT": "60"})
    command.wait_until(lambda: logged_step("run") > 1)
    server.become("up")
    assert "W&B lacks" not in command.finish().succeeded().output
    assert assert_shows(server, "run").summary["parameters"] == 111


@pytest.mark.slow
def test_a_signal_during_the_last_upload_leaves_the_run_finished(server, quick):
    command = under_way(server, *quick, "steps=30")
    server.become("hanging")
    command.wait_until(lambda: status()["state"] == "finished")
    command.signal(signal.SIGTERM)
    command.finish(30).refused("wandb sync")
    assert status()["state"] == "finished"


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["deleted", "frozen", "killed"])
def test_a_run_outlives_its_wandb_run_and_its_client(server, quick, trouble):
    command = under_way(server, *quick, "steps=40", env={"WANDB_FINISH_TIMEOUT": "10"})
    service = service_of(command)
    if trouble == "deleted":
        server.delete(status()["wandb_id"])
    else:
        service.send_signal(signal.SIGSTOP if trouble == "frozen" else signal.SIGKILL)
    try:
        output = command.finish().succeeded().output
    finally:
        with suppress(psutil.NoSuchProcess):
            service.kill()  # A frozen one cannot end by itself.
    assert "Traceback" not in output and ("W&B lacks" in output) == (trouble == "deleted")
    if trouble != "deleted":
        assert_shows(server, "run")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "agent", "ends"),
    [(signal.SIGUSR2, True, ["preempting", 140]), (signal.SIGTERM, True, [255]), (signal.SIGINT, False, [255])],
)
def test_only_a_pre_emption_is_reported_as_one(server, quick, number, agent, ends):
    trial = {"WANDB_SWEEP_ID": "search", "WANDB_RUN_ID": "trial", "WANDB_PROJECT": "searches"}
    command = under_way(server, *quick, "steps=10000", env=trial if agent else {})
    command.signal(number)
    assert command.finish(60).code == 128 + number
    assert server.runs[status()["wandb_id"]].ends == ends


@pytest.mark.slow
def test_a_failure_is_shown_with_its_cause_and_a_wrong_key_costs_nothing(server, quick):
    cli(*quick, "model.trouble=diverge", "steps=9").refused("is nan")
    (run,) = server.runs.values()
    assert run.ends == [1] and "is nan" in run.console
    output = cli(*quick, "run_dir=other", env={"WANDB_API_KEY": "f" * 40} | IMPATIENT).succeeded().output
    assert "goes on offline" in output and len(server.runs) == 1


CALLER = """
import os, sys, inpaintlab, wandb
def train(*more):
    before = dict(os.environ)
    inpaintlab.train(*sys.argv[2:], *more, config_dir=sys.argv[1])
    assert os.environ == before
train("run_dir=first")
assert wandb.run is None
wandb.login()
train("run_dir=deleted", "+logger.id=gone", "+logger.settings.init_timeout=3")
with wandb.init(id="mine", project="inpaintlab") as mine:
    train("run_dir=borrowed")
    mine.log({"after": 1})
"""


@pytest.mark.slow
def test_python_calls_leave_the_callers_client_working(server, quick):
    server.deleted.add("gone")
    overrides = [word for word in quick[1:] if word not in ("--config-dir", PLUGINS, "run_dir=run")]
    script = [sys.executable, "-c", CALLER, PLUGINS, *overrides]
    subprocess.run(script, check=True, timeout=300, env=os.environ | {"PYTHONPATH": str(PLUGINS)})
    runs = [assert_shows(server, folder) for folder in ("first", "deleted", "borrowed")]
    assert list(server.runs.values()) == runs
    assert server.runs["mine"].summary["after"] == 1 and server.runs["mine"].config["steps"] == 2


@pytest.mark.slow
def test_an_outage_leaves_the_callers_service_alone_and_the_next_start_makes_up_for_it(server, quick):
    script = "import sys, inpaintlab, wandb; wandb.setup(); inpaintlab.train(*sys.argv[2:], config_dir=sys.argv[1]); "
    script += "wandb.init(mode='offline').finish()"
    overrides = [word for word in quick[1:] if word not in ("--config-dir", PLUGINS)]
    server.become("failing")
    environment = os.environ | IMPATIENT | {"PYTHONPATH": str(PLUGINS)}
    subprocess.run([sys.executable, "-c", script, PLUGINS, *overrides], check=True, timeout=300, env=environment)
    assert status()["state"] == "finished"
    server.become("up")
    cli(*quick, "steps=3").succeeded()
    assert_shows(server, "run")
