"""Callbacks of Lightning and of Hydra that write down what they see."""

import json
import os
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback as HydraCallback
from lightning.pytorch import Callback


class Surroundings(Callback):
    def __init__(self, path, **given):
        self.path, self.given = path, given

    def on_train_start(self, trainer, module):
        hydra = HydraConfig.get()
        seen = {"cwd": str(Path.cwd()), "output_dir": hydra.runtime.output_dir, "marker": os.environ.get("MARKER")}
        Path(self.path).write_text(json.dumps(seen | self.given))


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
