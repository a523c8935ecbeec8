"""`inpaintlab.train` and `inpaintlab.evaluate`, in the processes that people call them from."""

import inspect
import json
import logging
import os
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from support import assert_same_run, read_json

import inpaintlab

SCRIPT = """
import argparse, ctypes, json, os, signal, sys
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig

import inpaintlab


def large_blocks_are_mapped():
    class Info(ctypes.Structure):
        _fields_ = [(f"field{number}", ctypes.c_size_t) for number in range(10)]

    libc = ctypes.CDLL(None)
    libc.mallinfo2.restype = Info
    before, block = libc.mallinfo2().field4, bytearray(2**27)
    return libc.mallinfo2().field4 - before >= len(block)


def state():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    own_hydra = HydraConfig.get().job.name, hydra.version.getbase(), hydra.compose("app").seed
    return dict(os.environ), handlers, own_hydra, os.getcwd(), large_blocks_are_mapped()


@hydra.main(".", "app", version_base="1.2")
def main(config):
    signal.signal(signal.SIGTERM, print)
    before = state()
    overrides = json.loads(Path("overrides.json").read_text())
    inpaintlab.train(*overrides, "run_dir=one", "deterministic=true")
    from lightning.pytorch import Callback

    class Mark(Callback):
        def on_train_start(self, trainer, module):
            Path(f"rank{trainer.global_rank}").touch()

    run = inpaintlab.train(*overrides, "run_dir=two", "devices=2", callbacks=[Mark()])
    inpaintlab.evaluate(f"checkpoint={run.folder}")
    assert state() == before and before[-1], (state(), before)


print("The script runs once.")
argparse.ArgumentParser._check_help = lambda *_: None  # As docs/lightning.md says.
main()
"""


class Steps(Callback):
    def __init__(self, send=None):
        self.seen, self.send = [], send

    def on_train_batch_end(self, trainer, *_):
        self.seen.append(trainer.global_step)
        if self.send and trainer.global_step == 2:
            signal.raise_signal(self.send)


@pytest.fixture
def overrides(tiny):
    return [*tiny[1:], "model=ndmal", "steps=6"]


def test_train_and_evaluate_twice_give_what_the_command_gives(overrides, trained, photos, capsys):
    def state():
        logger = logging.getLogger("inpaintlab")
        randomness = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return randomness, torch.backends.cudnn.benchmark, list(logger.handlers), logger.propagate, dict(os.environ)

    before, steps = state(), Steps()
    first = inpaintlab.train(*overrides, "run_dir=a b,é", callbacks=[steps])
    with ThreadPoolExecutor() as threads:
        second = threads.submit(inpaintlab.train, *overrides).result()
    assert steps.seen == [1, 2, 3, 4, 5, 6] and first.folder == Path("a b,é").resolve()
    for run in (first, second):
        assert_same_run(run.folder, trained["ndmal"])
        assert run.results == read_json(run.folder / "results.json")
    assert inpaintlab.train(*overrides) == second and capsys.readouterr().out.count("Starting") == 2

    scores = [inpaintlab.evaluate(f"checkpoint={run.folder}", f"images={photos}/val") for run in (first, second)]
    assert scores[0]["metrics"] == scores[1]["metrics"] == pytest.approx(first.results["metrics"])
    assert state() == before


def test_ctrl_c_arrives_after_the_save_and_the_same_call_continues(overrides, trained):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A suite in the background ignores it.
    with pytest.raises(KeyboardInterrupt):
        inpaintlab.train(*overrides, "run_dir=run", callbacks=[Steps(send=signal.SIGINT)])
    status = read_json("run/status.json")
    assert (status["state"], status["step"]) == ("interrupted", 2)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_same_run(inpaintlab.train(*overrides, "run_dir=run", callbacks=[Steps()]).folder, trained["ndmal"])


def test_the_callers_own_handler_hears_a_signal_after_the_save(overrides):
    saved = []
    earlier = signal.signal(signal.SIGUSR1, lambda *_: saved.append(read_json("run/status.json")["step"]))
    try:
        with pytest.raises(SystemExit) as stop:
            inpaintlab.train(*overrides, "run_dir=run", callbacks=[Steps(send=signal.SIGUSR1)])
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert saved == [2] and stop.value.code == 128 + signal.SIGUSR1


@pytest.mark.slow
def test_inside_a_hydra_application_on_one_and_two_ranks(overrides):
    Path("app.py").write_text(SCRIPT)
    Path("app.yaml").write_text("seed: 5")
    Path("overrides.json").write_text(json.dumps(overrides))
    done = subprocess.run([sys.executable, "app.py"], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert [done.stdout.count(text) for text in ("The script runs once.", "Starting")] == [1, 2]
    assert Path("rank0").exists() and Path("rank1").exists()


@pytest.mark.parametrize(
    ("more", "options", "words"),
    [
        (["seed=0,1"], {}, "several values"),
        (["cluster=slurm"], {}, "use the command line"),
        (["stesp=1"], {}, "Did you mean steps"),
        ([["seed=1"]], {}, "each override as its own argument"),
        ([], {"callbacks": [Steps]}, "list of Lightning callbacks"),
        ([], {"config_dir": "nowhere"}, "not a folder"),
    ],
)
def test_bad_calls_raise_one_error(overrides, more, options, words):
    with pytest.raises(inpaintlab.InpaintlabError, match=words):
        inpaintlab.train(*overrides, *more, **options)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("name", ["train", "evaluate", "build_module", "build_datamodule"])
def test_every_argument_is_documented(name):
    function = getattr(inpaintlab, name)
    assert all(f"{argument}: " in function.__doc__ for argument in inspect.signature(function).parameters)
