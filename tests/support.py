"""Running the real command in real processes, and making files for it."""

import csv
import json
import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path
from typing import ClassVar

import numpy as np
import psutil
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]
PLUGINS = Path(__file__).parent / "plugins"
TINY = ["size=tiny", "recipe=basic", "image_size=32", "batch_size=2", "steps=4", "accelerator=cpu"]
# One convolution, for tests of what happens around training.
QUICK = [*TINY, "--config-dir", PLUGINS, "model=troublesome", "recipe=reconstruction", "steps=2"]


def slow(*values):
    """A case that `make test` leaves to its quicker neighbours."""
    return pytest.param(*values, marks=pytest.mark.slow)


# Commands are forked from a server that has done the slow imports once, and so are their ranks.
PROCESSES = multiprocessing.get_context("forkserver")
OWN_MODULES = ["training.run", "training.check", "evaluation.run", "cli.jobs", "launch.submit", "reporting.report"]
PROCESSES.set_forkserver_preload(
    ["pandas", "wandb", "hydra.core.plugins", *(f"inpaintlab.{name}" for name in OWN_MODULES), "warmed_up"]
)


def _main(arguments, log, folder, environment, setup, server_key):
    from inpaintlab.cli import main
    from inpaintlab.distributed.forkserver import share_server

    share_server()
    forkserver._forkserver._forkserver_authkey = server_key  # The server does not hand it to its children.
    os.setpgid(0, 0)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    os.environ["TEST_COMMAND"] = pickle.dumps((os.getpid(), setup)).hex()  # For its ranks: see warmed_up.py.
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A suite in the background ignores it.
    sys.path.append(str(PLUGINS))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    if setup:
        setup()
    try:
        sys.exit(main(arguments))
    finally:
        threading._shutdown()  # As an interpreter does at exit; this is where joblib stops its workers.


@dataclass
class Outcome:
    code: int
    output: str

    def succeeded(self):
        assert self.code == 0, self.output
        return self

    def refused(self, word, *words):
        assert self.code not in (0, None), self.output
        assert "Traceback" not in self.output, self.output
        for expected in (word, *words):
            assert str(expected) in self.output, self.output
        return self


class Command:
    unfinished: ClassVar[set] = set()
    patience = 240  # seconds. Slow tests get more: see conftest.py

    def __init__(self, *arguments, env=None, setup=None):
        self.log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        environment = os.environ | (env or {})
        forkserver.ensure_running()
        words, key = [str(word) for word in arguments], getattr(forkserver._forkserver, "_forkserver_authkey", None)
        self.process = PROCESSES.Process(target=_main, args=(words, self.log.name, Path.cwd(), environment, setup, key))
        self.process.start()
        Command.unfinished.add(self)

    def wait_until(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.process.is_alive() and time.monotonic() < deadline, self.finish(0).output
            time.sleep(0.01)

    def signal(self, number, group=False):
        (os.killpg if group else os.kill)(self.process.pid, number)

    def processes(self):
        """Those that the command has started, and that still run: its ranks and their loader workers."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error, ProcessLookupError):
                if os.getpgid(process.pid) == self.process.pid != process.pid and process.status() != "zombie":
                    found.append(process)
        return found

    def finish(self, seconds=None):
        Command.unfinished.discard(self)
        self.process.join(self.patience if seconds is None else seconds)
        code = self.process.exitcode
        if code is None:
            self.signal(signal.SIGKILL, group=True)
        with self.log:
            return Outcome(code, self.log.read().decode(errors="replace"))


def cli(*arguments, **options):
    return Command(*arguments, **options).finish()


def choices(group):
    return sorted(path.stem for path in (ROOT / "conf" / group).glob("*.yaml"))


def picture(size=(48, 40), seed=0):
    """Smooth colour with a little noise."""
    rng = np.random.default_rng(seed)
    smooth = Image.fromarray(rng.integers(10, 246, (4, 4, 3), np.uint8)).resize(size, Image.Resampling.BILINEAR)
    return Image.fromarray((np.asarray(smooth) + rng.integers(-8, 9, (*size[::-1], 3))).astype(np.uint8))


def save(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


def write_photos(folder, names, size=(16, 16), seed=0):
    for index, name in enumerate(names):
        save(picture(size, [seed, index]), folder / name)
    return folder


def box_mask(size=(48, 40), box=(10, 8, 30, 20)):
    mask = Image.new("L", size)
    mask.paste(255, box)
    return mask


def pixels(path):
    with Image.open(path) as image:
        return np.array(image)


def read_json(path):
    return json.loads(Path(path).read_text())


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def logged_step(run):
    path = Path(run, "metrics.csv")
    return max(0, path.read_text().count("\n") - 2) if path.exists() else 0


def assert_same_run(first, second):
    """Weights, optimisers, average, log and results, bit for bit."""
    import torch

    one, other = (torch.load(Path(run, "checkpoints/last.ckpt"), weights_only=True) for run in (first, second))
    torch.testing.assert_close(one["state_dict"], other["state_dict"], rtol=0, atol=0)
    states = ([optimizer["state"] for optimizer in checkpoint["optimizer_states"]] for checkpoint in (one, other))
    torch.testing.assert_close(*states, rtol=0, atol=0)
    for name in ("weights.safetensors", "metrics.csv", "per_image.csv"):
        assert Path(first, name).read_bytes() == Path(second, name).read_bytes(), name


def psnr_rows(report):
    """Each row's label, with its line of report.csv."""
    return {row["row"]: row for row in read_csv(Path(report, "report.csv")) if row["metric"] == "psnr"}


def contents_of(folder):
    """The bytes of every file under a folder, apart from locks."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name not in (".lock", ".decision"))
    return {path.relative_to(folder): path.read_bytes() for path in files}


def once_each(words):
    """The overrides of a command as a study takes them: for each key, only the last."""
    return list({word.partition("=")[0]: word for word in map(str, words) if "=" in word}.values())
