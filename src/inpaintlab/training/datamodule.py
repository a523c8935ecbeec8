"""The LightningDataModule for any `dataset`: Places365, CelebA-HQ, a folder, a torch Dataset."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningDataModule
from torch.utils.data import DistributedSampler

from inpaintlab.builders import build, build_transforms, mask_sampler
from inpaintlab.config.schema import Train
from inpaintlab.contracts import BATCHES
from inpaintlab.data.loading import Loader
from inpaintlab.data.splits import Split
from inpaintlab.data.training_set import TrainingSet, draws, to_floats
from inpaintlab.data.unreadable import UnreadableLog, default_limit
from inpaintlab.distributed.devices import loader_workers
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Cases
from inpaintlab.evaluation.evaluator import Evaluator
from inpaintlab.evaluation.mask_sets import mask_sets
from inpaintlab.evaluation.scorers import build_scorers
from inpaintlab.metrics import names
from inpaintlab.runs.inputs import open_dataset


class _OwnShare(DistributedSampler):
    """Requests that are this rank's already. Lightning leaves a DistributedSampler alone, and would pad any other."""

    def __init__(self, requests: Callable[[], Iterator[Any]], length: int) -> None:
        self.requests, self.length = requests, length

    def __iter__(self) -> Iterator[Any]:
        return self.requests()

    def __len__(self) -> int:
        return self.length


class TrainingLoader(Loader):
    """It goes on from the Trainer's `global_step`. Its empty state tells Lightning that it can resume."""

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class ValidationLoader(Loader):
    def __init__(self, evaluator: Evaluator, device: torch.device) -> None:
        requests = evaluator.requests(device)
        super().__init__(evaluator.cases, _OwnShare(requests.__iter__, len(requests)), evaluator.workers)
        self.evaluator = evaluator


class InpaintingData(LightningDataModule):
    """A training batch is `Batch(image, mask, index)`, in bytes until it is on its device.

    A validation batch is a list of `Case`s. Each training sample depends only on the seed and its position in the run.

    Args:
        settings: of the run.
        split: by default the one that `settings.dataset` gives.
        steps_per_epoch: by default enough to see each image once.
    """

    def __init__(self, settings: Train, split: Split | None = None, steps_per_epoch: int | None = None) -> None:
        super().__init__()
        self.settings, self.split, self.steps_per_epoch = settings, split or open_dataset(settings), steps_per_epoch
        self.unreadable: UnreadableLog | None = None
        self._loaders: list[Loader] = []

    @cached_property
    def training_set(self) -> TrainingSet:
        run, masks = self.settings, mask_sampler(self.settings.mask)
        avoided = build(run.avoided_masks, "mask.avoid") if run.avoided_masks else None
        options = run.zoom, run.flip, self.unreadable, build_transforms(run.augment, "augment")
        return TrainingSet(
            self.split.train, masks, run.image_size, run.seed, *options, run.crop == "native", bool(run.module), avoided
        )

    @cached_property
    def validation(self) -> Evaluator:
        """With the cheap metrics and the monitored one."""
        return self._evaluator(list(dict.fromkeys([*names.PIXEL, self.settings.monitor])), self.settings.val_images)

    @cached_property
    def test(self) -> Evaluator:
        return self._evaluator(self.settings.protocol.all_metrics, self.settings.test_images)

    def list_unreadable_in(self, path: Path) -> None:
        """From now on, write down each training file that has to be replaced, and stop past `max_unreadable`."""
        limit = (
            default_limit(len(self.split.train))
            if self.settings.max_unreadable is None
            else self.settings.max_unreadable
        )
        self.unreadable = self.training_set.unreadable = UnreadableLog(path, limit)

    def setup(self, stage: str) -> None:
        """Builds all that could be refused."""
        _ = self.training_set, self.validation

    def train_dataloader(self) -> TrainingLoader:
        length = self.steps_per_epoch or -(-len(self.split.train) // self.settings.batch_size)
        requests = _OwnShare(lambda: self._draws(length), length)
        workers = loader_workers(self.settings, self._device)
        loader = TrainingLoader(self.training_set, requests, workers, pin_memory=self._device.type == "cuda")
        self._loaders.append(loader)
        return loader

    def val_dataloader(self) -> ValidationLoader:
        self.validation.workers = loader_workers(self.settings, self._device)
        loader = ValidationLoader(self.validation, self._device)
        self._loaders.append(loader)
        return loader

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        if not isinstance(batch, BATCHES):
            return batch  # The evaluator moves its own cases.
        return to_floats(super().transfer_batch_to_device(batch, device, dataloader_idx))

    def teardown(self, stage: str) -> None:
        while self._loaders:
            self._loaders.pop().close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("fit")

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _draws(self, length: int) -> Iterator[list[tuple[int, int]]]:
        trainer, batch_size = self.trainer, self.settings.batch_size
        start, rank, ranks = (trainer.global_step, trainer.global_rank, trainer.world_size) if trainer else (0, 0, 1)
        if batch_size % ranks:
            raise InpaintlabError(f"batch_size={batch_size} is the total over {ranks} devices, so they must divide it")
        stop = min(start + length, trainer.max_steps) if trainer and trainer.max_steps > 0 else start + length
        return draws(len(self.split.train), self.settings.seed, batch_size, range(start, stop), rank, ranks)

    @cached_property
    def _mask_sets(self) -> dict[str, Any]:
        return mask_sets(self.settings.protocol, self.split.val)

    def _evaluator(self, metrics: list[str], most: int | None) -> Evaluator:
        protocol = self.settings.protocol
        cases = Cases(self.split.val.sample(most), self._mask_sets, self.settings.image_size, protocol.seed)
        scorers = build_scorers(metrics, protocol, self.settings.pretrained)
        return Evaluator(cases.keeping_every_hole(), scorers, protocol.composited, bands=protocol.bands)
