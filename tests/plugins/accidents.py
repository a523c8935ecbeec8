"""A callback that makes one rank go wrong."""

import os
import signal
import time
from pathlib import Path

import torch
from lightning.pytorch import Callback
from torch.utils.data import get_worker_info

from inpaintlab.data.training_set import TrainingSet


def endless_loop(*_):
    Path("stuck").touch()
    while True:
        time.sleep(0.05)


def slow_backend(graph, _):
    time.sleep(10)
    return graph


class Accident(Callback):
    def __init__(self, kind, rank=1):
        self.kind = kind if int(os.environ.get("RANK", 0)) == rank else None
        if self.kind == "early":
            raise ValueError("before the ranks have met")
        if self.kind == "loader":
            read = TrainingSet.__getitem__
            TrainingSet.__getitem__ = lambda *given: endless_loop() if get_worker_info() else read(*given)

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


def accident(kind, rank=1):
    values = {"_target_": "accidents.Accident", "kind": kind, "rank": rank}
    return [f"+callbacks.accident.{key}={value}" for key, value in values.items()]
