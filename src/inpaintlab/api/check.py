"""Finding what would fail in a training job, without training."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from inpaintlab.api import readiness
from inpaintlab.api.resuming import require_same_run
from inpaintlab.config.builders import open_dataset
from inpaintlab.config.mask_sets import mask_sets
from inpaintlab.config.resolve import Settings
from inpaintlab.config.schema import Learning, Train, validate
from inpaintlab.config.settings import targets_of
from inpaintlab.data import audit
from inpaintlab.data.prepare import shared_in_source
from inpaintlab.data.splits import Split
from inpaintlab.data.training_set import draws
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Cases
from inpaintlab.images.pictures import grid, save_png, show_hole
from inpaintlab.layers.batch_norm import span_ranks
from inpaintlab.masks import MaskFolder
from inpaintlab.masks.combining import regimes_of
from inpaintlab.progress import waiting
from inpaintlab.storage.records import digest
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.training import trial
from inpaintlab.training.datamodule import InpaintingData
from inpaintlab.training.init_from import start_from
from inpaintlab.training.module import InpaintingGAN
from inpaintlab.training.splitting import Splitting
from inpaintlab.training.trainer import user_callbacks

SHEET_SIDE = 6
MASKS_DRAWN = 500
CPU = torch.device("cpu")


class Preflight:
    """Cells that share a part share its check. Unless `thorough`, few images are read and nothing is written."""

    def __init__(self, thorough: bool) -> None:
        self.thorough = thorough
        self._findings: dict[str, list[str]] = {}

    def check(self, cell: Settings, awaited: frozenset[str] = frozenset()) -> list[str]:
        """`awaited` holds run folders that earlier cells will have written by the time this one starts."""
        plain = {key: value for key, value in cell.items() if key != "check_images"}
        settings = validate(Train, plain)
        most, folder = cell.get("check_images"), Path(cell["run_dir"])
        networks = tuple(key for key in Learning.model_fields if key != "seed")
        start = ("model", "prefill", "discriminator", "optimizer", "init_from", "init_only", "init_strict", "init_keep")
        checks: list[tuple[tuple[str, ...], Callable[[], Any]]] = [
            (("run_dir",), lambda: _check_folder(plain, awaited)),
            (networks, lambda: self._check_networks(settings)),
            ((*networks, "devices", "nodes"), lambda: _check_parts(settings)),
            (start, lambda: _check_start(settings, awaited)),
            (("callbacks",), lambda: _check_callbacks(settings)),
            (("schedule", "steps"), lambda: readiness.require_learning_from(0, settings)),
            (("dataset",), lambda: self._check_images(_split(settings), most)),
            (("dataset", "mask", "augment"), lambda: self._check_samples(settings, folder)),
            (("dataset", "protocol", "monitor", "test_images"), lambda: _check_protocol(settings)),
        ]
        if settings.restart or not RunFolder(folder).has_progress():
            shared = ("dataset", "protocol", "mask", "monitor", "val_images", "allow_large_holes")
            checks.append((shared, lambda: _check_new_run(settings)))
        problems = []
        for keys, check in checks:
            name = digest({key: plain[key] for key in (*keys, "image_size", "pretrained")})
            if name not in self._findings:
                try:
                    self._findings[name] = check() or []
                except InpaintlabError as error:
                    self._findings[name] = [str(error)]
            problems += self._findings[name]
        return list(dict.fromkeys(problems))

    def _check_networks(self, settings: Train) -> None:
        """On the CPU, since this may be a login node. Ours alone are left to their runs unless `thorough`."""
        targets = targets_of(settings.model_dump(include=set(Learning.model_fields)))
        if self.thorough or not all(target.startswith(("inpaintlab.", "torch.")) for target in targets):
            with waiting("trying each part", in_logs=False):
                trial.try_networks(settings, CPU, may_need_gpu=settings.accelerator != "cpu")
        else:
            InpaintingGAN(settings)

    def _check_images(self, split: Split, most: int | None) -> list[str]:
        summary = split.summary()
        if not self.thorough:
            return []
        print(summary, flush=True)
        return audit.image_problems(split.train.sample(most), split.val) + shared_in_source(split)

    def _check_samples(self, settings: Train, folder: Path) -> list[str]:
        trial.try_masks(settings)
        samples = InpaintingData(settings).training_set
        count = MASKS_DRAWN if self.thorough else 1
        holes, tiles = [], []
        for index, position in next(draws(len(samples.images), settings.seed, count, range(1))):
            if position < SHEET_SIDE**2 or samples.has_own_masks:
                image, hole, _ = samples.sample(index, position)
                tiles.append(show_hole(image, hole))
            else:
                hole = samples.drawn_hole(position)
            holes.append(audit.HoleSummary.of(hole))
        if not self.thorough:
            return []
        print(audit.histogram(np.array([hole.ratio for hole in holes])))
        sheet = folder / "check.png"
        save_png(grid([tiles[row * SHEET_SIDE : (row + 1) * SHEET_SIDE] for row in range(SHEET_SIDE)]), sheet)
        print(f"Contact sheet: {sheet}")
        folders = [regime for regime in regimes_of(samples.masks) if isinstance(regime, MaskFolder)]
        return [problem for masks in folders for problem in audit.mask_problems(masks.files, masks.rule)]


def first_problems(cells: dict[str, Settings], awaited: frozenset[str]) -> dict[str, str]:
    """What a quick look finds in a study's cells: each problem, with the name of a cell that has it."""
    preflight = Preflight(thorough=False)
    return {problem: name for name, cell in cells.items() for problem in preflight.check(cell, awaited)}


def _split(settings: Train) -> Split:
    return open_dataset(settings.model_dump())


def _check_folder(settings: dict[str, Any], awaited: frozenset[str]) -> None:
    folder = RunFolder(Path(settings["run_dir"]))
    if not settings["restart"]:
        folder.require_own()
        if folder.has_progress():
            require_same_run(folder, settings, awaits_start=settings["init_from"] in awaited)


def _check_new_run(settings: Train) -> list[str]:
    val = _split(settings).val
    cases = Cases(val, mask_sets(settings.protocol, val), settings.image_size, settings.protocol.seed)
    return readiness.monitor_problems(settings, len(val)) + readiness.polarity_problems(settings, cases)


def _check_start(settings: Train, awaited: frozenset[str]) -> None:
    if settings.init_from and settings.init_from not in awaited:
        start_from(InpaintingGAN(settings), settings)


def _check_parts(settings: Train) -> None:
    if settings.micro_batch_size:
        ranks, module = settings.devices * settings.nodes, InpaintingGAN(settings)
        span_ranks(module)
        Splitting([module], ranks).require_part(settings.micro_batch_size, settings.batch_size // ranks)


def _check_callbacks(settings: Train) -> None:
    user_callbacks(settings, [])


def _check_protocol(settings: Train) -> None:
    data = InpaintingData(settings)
    data.setup("fit")
    trial.try_masks(settings)
    trial.try_metrics(data.test.scorers, settings, CPU)
    readiness.require_readable(data.test.cases, settings)
