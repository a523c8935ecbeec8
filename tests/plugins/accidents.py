"""A callback that makes one rank go wrong."""

import os
import signal
import time
from itertools import count
from pathlib import Path

import torch
from lightning.pytorch import Callback
from PIL import Image
from torch.utils.data import get_worker_info

from inpaintlab.data.training_set import TrainingSet

SLOW = 5  # seconds


def endless_loop(*_):
    Path("stuck").touch()
    while True:
        time.sleep(0.05)


def slow_backend(graph, _):
    time.sleep(SLOW)
    return graph


class Accident(Callback):
    changes_result = False

    def __init__(self, kind, rank=1):
        self.kind = kind if rank in (None, int(os.environ.get("RANK", 0))) else None
        if self.kind == "early":
            raise ValueError("while it is built")
        if self.kind == "loader":
            read, reads = TrainingSet.__getitem__, count()
            TrainingSet.__getitem__ = lambda *given: endless_loop() if next(reads) > 9 else read(*given)

    def on_train_start(self, trainer, _):
        if self.kind == "slow start":
            time.sleep(SLOW)
        if self.kind == "slow metric":
            validation = trainer.datamodule.validation
            finish = validation.finish
            validation.finish = lambda *given: time.sleep(SLOW) or finish(*given)

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step != 1:
            return
        match self.kind:
            case "error":
                raise ValueError("in the second step")
            case "loop":
                endless_loop()
            case "compile":
                torch.compile(lambda x: x + 1, backend=slow_backend)(torch.ones(1))
            case "test":
                trainer.datamodule.test.add = endless_loop
            case "SIGKILL" | "SIGSTOP":
                Path("stuck").touch()
                os.kill(os.getpid(), getattr(signal, self.kind))


class SlowInWorkers:
    """It holds a file open, so each loader worker builds it anew."""

    def __init__(self, root):
        self.files = sorted(Path(root).glob("*.png"))
        self.handle = self.files[0].open("rb")
        if get_worker_info() and "train" in root:
            Path("rebuilt").touch()
            time.sleep(SLOW)

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return Image.open(self.files[index])


def accident(kind, rank=1):
    values = {"_target_": "accidents.Accident", "kind": kind, "rank": "null" if rank is None else rank}
    return [f"+callbacks.accident.{key}={value}" for key, value in values.items()]
