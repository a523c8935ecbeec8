"""Callbacks of Lightning and of Hydra that write down what they see."""

import json
import os
import time
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback as HydraCallback
from lightning.pytorch import Callback


class Surroundings(Callback):
    changes_result = False

    def __init__(self, path, **given):
        self.path, self.given = path, given

    def on_train_start(self, trainer, module):
        hydra = HydraConfig.get()
        seen = {"cwd": str(Path.cwd()), "output_dir": hydra.runtime.output_dir, "marker": os.environ.get("MARKER")}
        Path(self.path).write_text(json.dumps(seen | self.given))


class Visit(Callback):
    """Notes where and when its run trains, at every step."""

    changes_result = False

    def on_train_start(self, *_):
        self.began = time.time()

    def on_train_batch_end(self, trainer, module, *_):
        folder = module.settings.run_dir
        visit = {"folder": folder, "pid": os.getpid(), "began": self.began, "last_seen": time.time()}
        visit |= {"gpus": os.environ.get("CUDA_VISIBLE_DEVICES", "").split(","), "cpus": [*os.sched_getaffinity(0)]}
        if trainer.is_global_zero:
            Path(folder, "visit.new").write_text(json.dumps(visit))
            Path(folder, "visit.new").rename(Path(folder, "visit.json"))


def read_visits(parent):
    paths = sorted(Path(parent).glob("*/visit.json"))
    return [json.loads(path.read_text()) | {"was_killed": path.with_name("killed").exists()} for path in paths]


class Raising(Callback):
    def on_train_start(self, trainer, module):
        raise ZeroDivisionError("on purpose")


class Events(HydraCallback):
    def _note(self, text):
        with Path("events.txt").open("a") as file:
            print(text, file=file)

    def on_run_start(self, config, **_):
        self._note("run")

    def on_multirun_start(self, config, **_):
        self._note("multirun")

    def on_job_end(self, config, job_return, **_):
        self._note(f"{config.seed} {job_return.return_value}")
