"""The LightningDataModule: one pass over the steps that remain."""

from collections.abc import Generator, Iterator

from lightning.pytorch import LightningDataModule

from inpaintlab.contracts import Batch
from inpaintlab.data.loading import load
from inpaintlab.data.training_set import TrainingSet, draws


class RemainingBatches(LightningDataModule):
    def __init__(self, samples: TrainingSet, batch_size: int, steps: range, workers: int) -> None:
        super().__init__()
        self.samples, self.batch_size, self.steps, self.workers = samples, batch_size, steps, workers
        self._stream: Generator[Batch] | None = None

    def train_dataloader(self) -> "RemainingBatches":
        return self

    def __len__(self) -> int:
        return len(self.steps)

    def __iter__(self) -> Iterator[Batch]:
        assert self.trainer is not None
        self.close()
        rank, ranks = self.trainer.global_rank, self.trainer.world_size
        requests = draws(len(self.samples.images), self.samples.seed, self.batch_size, self.steps, rank, ranks)
        on_gpu = self.trainer.strategy.root_device.type == "cuda"
        self._stream = load(self.samples, requests, self.workers, pin_memory=on_gpu)
        return self._stream

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
