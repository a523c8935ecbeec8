"""Stopping, killing and resuming real processes."""

import random
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from support import PLUGINS, Command, assert_same_run, cli, logged_step, picture, read_csv, read_json, save, slow

LONG = [
    "steps=24",
    "workers=1",
    "checkpoint_every=5",
    "val_every=10",
    "adversarial.r1_gamma=1",
    "adversarial.r1_every=4",
]


@pytest.mark.parametrize(("model", "devices"), [slow("mswtn", 1), ("ndmal", 2), slow("mswtn", 2), slow("ndmal", 1)])
def test_stopped_and_killed_runs_end_bit_identical(tiny, model, devices):
    command = [*tiny, *LONG, f"model={model}", f"devices={devices}"]
    cli(*command, "run_dir=unbroken").succeeded()
    for number, step, group in ((signal.SIGTERM, 2, True), (signal.SIGKILL, 8, False), (signal.SIGUSR1, 14, False)):
        running = Command(*command, "run_dir=broken")
        running.wait_until(lambda step=step: logged_step("broken") >= step)
        running.signal(number, group)
        outcome = running.finish()
        if number == signal.SIGKILL:
            time.sleep(0.5)  # Orphaned ranks notice within 0.1 s.
        else:
            status = read_json("broken/status.json")
            assert outcome.refused(number.name).code == 128 + number
            assert (status["state"], status["step"]) == ("interrupted", logged_step("broken"))
    cli(*command, "run_dir=broken").succeeded()
    assert_same_run("unbroken", "broken")


def test_a_muon_run_resumes_bit_identical(tiny):
    command = [*tiny, "model=ndmal", "recipe=muon"]
    cli(*command, "run_dir=unbroken").succeeded()
    cli(*command, "run_dir=extended", "steps=2").succeeded()
    cli(*command, "run_dir=extended").succeeded()
    assert Path("unbroken/weights.safetensors").read_bytes() == Path("extended/weights.safetensors").read_bytes()


@pytest.mark.slow
def test_thirty_random_kills_lose_nothing(tiny):
    command = [*tiny, *LONG, "model=ndmal", "steps=300", "checkpoint_every=2", "log_every=3"]
    cli(*command, "run_dir=unbroken").succeeded()
    rng, during_saves = random.Random(0), 0
    for kill in range(30):
        running = Command(*command, "run_dir=broken")
        running.wait_until(lambda running=running: b"at step" in Path(running.log.name).read_bytes())
        time.sleep(rng.uniform(0, 0.6))
        while kill % 2 and running.process.is_alive() and not any(Path("broken/checkpoints").glob(".*.partial")):
            pass
        running.signal(signal.SIGKILL, group=True)
        assert running.finish().code == -signal.SIGKILL
        during_saves += any(Path("broken").rglob(".*.partial"))
    cli(*command, "run_dir=broken").succeeded()
    assert_same_run("unbroken", "broken")
    print(f"{during_saves} of 30 kills fell during a save")
    assert during_saves >= 3


def test_resume_keeps_random_draws_and_the_open_log_window(tiny):
    command = [*tiny, "--config-dir", PLUGINS, "model=troublesome", "model.trouble=noise", "steps=150", "log_every=70"]
    cli(*command, "run_dir=unbroken").succeeded()
    running = Command(*command, "run_dir=broken", "checkpoint_minutes=0.0001")
    running.wait_until(lambda: Path("broken/status.json").exists() and read_json("broken/status.json")["step"])
    running.signal(signal.SIGINT, group=True)
    running.finish().refused("SIGINT")
    cli(*command, "run_dir=broken").succeeded()
    assert_same_run("unbroken", "broken")


@pytest.fixture
def again(tiny, trained):
    """The command that made a copy of a finished run, named `run`."""
    shutil.copytree(trained["ndmal"], "run")
    return [*tiny, "model=ndmal", "steps=6", "run_dir=run"]


def snapshot():
    return {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}


def test_a_finished_run_is_left_alone_and_raising_steps_extends_it(again):
    before = snapshot()
    assert "finished" in cli(*again).succeeded().output and snapshot() == before
    cli(*again, "steps=9").succeeded()
    cli(*again, "steps=9", "val_every=6", "run_dir=unbroken").succeeded()
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("optimizer.lr=0.5", "optimizer.lr: 0.001 there, 0.5 now"),
        ("seed=1", "seed"),
        ("mask=small", "mask."),
        ("steps=3", "past"),
    ],
)
def test_other_settings_are_refused_and_change_nothing(again, change, words):
    before = snapshot()
    cli(*again, change).refused(words)
    assert snapshot() == before


def test_data_may_move_but_not_change(again, photos):
    shutil.copytree(photos, "moved")
    cli(*again, "dataset.root=moved", "steps=7").succeeded()
    save(picture(), Path("moved/train/new.png"))
    cli(*again, "dataset.root=moved", "steps=8").refused("11 images", "12", "allow_changed_data")
    cli(*again, "dataset.root=moved", "steps=8", "allow_changed_data=true").succeeded()


@pytest.mark.parametrize("multirun", [[], ["-m"]])
def test_without_a_run_dir_moved_data_resumes_the_same_folder(tiny, photos, trained, multirun):
    command = [*tiny, *multirun, "model=ndmal"]
    cli(*command, f"dataset.root={shutil.copytree(photos, 'here')}", "steps=3").succeeded()
    Path("here").rename("there")
    assert "at step 3, on" in cli(*command, "dataset.root=there", "steps=6").succeeded().output
    (run,) = Path("runs").glob("ndmal-*")
    assert (run / "weights.safetensors").read_bytes() == (trained["ndmal"] / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("damage", ["truncated", "flipped", "deleted"])
def test_a_damaged_checkpoint_never_means_a_fresh_start(again, damage):
    last = Path("run/checkpoints/last.ckpt")
    content = bytearray(last.read_bytes())
    weight = torch.load(last, weights_only=True)["generator"]["fine.to_rgb.bias"]
    content[content.index(weight.numpy().tobytes())] ^= 1
    last.unlink()
    if damage != "deleted":
        last.write_bytes(content[:1000] if damage == "truncated" else content)
    cli(*again, "steps=8").refused("last.ckpt", "step-000000000.ckpt")
    assert len(read_csv("run/metrics.csv")) == 7
    Path("run/checkpoints/step-000000000.ckpt").replace(last)
    cli(*again, "steps=8").succeeded()
    assert [row["step"] for row in read_csv("run/metrics.csv")] == list("012345678")


def test_two_processes_cannot_share_a_folder(tiny):
    command = [*tiny, "steps=100000", "run_dir=run"]
    first = Command(*command)
    first.wait_until(lambda: logged_step("run") > 0)
    cli(*command).refused("Another process")
    assert read_json("run/status.json")["state"] == "running"
    first.signal(signal.SIGTERM)
    assert first.finish().code == 143


def no_room():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))


def without_write_permission():
    import ctypes
    import os

    if os.geteuid() == 0:  # root ignores permissions until it drops its capabilities.
        header, nothing = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, nothing) == 0


@pytest.mark.parametrize("setup", [no_room, without_write_permission])
def test_a_failed_save_is_an_error_and_the_last_checkpoint_survives(again, setup):
    before = Path("run/checkpoints/last.ckpt").read_bytes()
    Path("run/checkpoints").chmod(0o755 if setup is no_room else 0o555)
    cli(*again, "steps=8", setup=setup).refused("Cannot write", ".ckpt")
    assert Path("run/checkpoints/last.ckpt").read_bytes() == before and not any(Path("run").rglob("*.partial"))
    Path("run/checkpoints").chmod(0o755)
    cli(*again, "steps=8").succeeded()


@pytest.mark.parametrize("devices", [1, 2])
def test_a_run_killed_during_its_final_test_only_repeats_the_test(again, trained, devices):
    for name in ("results.json", "per_image.csv", "weights.safetensors"):
        Path("run", name).unlink()
    cli(*again, f"devices={devices}").succeeded()
    for name in ("metrics.csv", "weights.safetensors"):
        assert Path("run", name).read_bytes() == (trained["ndmal"] / name).read_bytes()
    assert read_json("run/results.json")["n"] == 7
