"""Finding what would fail in a training job, without training."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from inpaintlab.api import readiness
from inpaintlab.api.resuming import require_same_run
from inpaintlab.config.builders import open_dataset
from inpaintlab.config.mask_sets import mask_sets
from inpaintlab.config.resolve import Settings
from inpaintlab.config.schema import Train, validate
from inpaintlab.data import audit
from inpaintlab.data.prepare import shared_in_source
from inpaintlab.data.splits import Split
from inpaintlab.data.training_set import draws
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Cases
from inpaintlab.images.pictures import grid, save_png, show_hole
from inpaintlab.inference.weights import read_weights
from inpaintlab.masks import MaskFolder
from inpaintlab.masks.combining import regimes_of
from inpaintlab.storage.records import digest
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.training import networks
from inpaintlab.training.datamodule import InpaintingData
from inpaintlab.training.trainer import user_callbacks

SHEET_SIDE = 6
MASKS_DRAWN = 500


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
        recipe = ("losses", "optimizer", "discriminator", "discriminator_optimizer", "adversarial", "schedule", "vgg")
        checks: list[tuple[tuple[str, ...], Callable[[], Any]]] = [
            (("run_dir",), lambda: _check_folder(plain, awaited)),
            (("model", "init_from"), lambda: _check_generator(settings, awaited)),
            (recipe, lambda: _check_recipe(settings)),
            (("callbacks",), lambda: _check_callbacks(settings)),
            (("schedule", "steps"), lambda: readiness.require_learning_from(0, settings)),
            (("dataset",), lambda: self._check_images(_split(settings), most)),
            (("dataset", "mask"), lambda: self._check_samples(settings, folder)),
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
        return problems

    def _check_images(self, split: Split, most: int | None) -> list[str]:
        summary = split.summary()
        if not self.thorough:
            return []
        print(summary, flush=True)
        return audit.image_problems(split.train.sample(most), split.val) + shared_in_source(split)

    def _check_samples(self, settings: Train, folder: Path) -> list[str]:
        samples = InpaintingData(settings).training_set
        count = MASKS_DRAWN if self.thorough else 1
        holes, tiles = [], []
        for index, position in next(draws(len(samples.images), settings.seed, count, range(1))):
            if position < SHEET_SIDE**2 or samples.paired:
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


def _check_generator(settings: Train, awaited: frozenset[str]) -> None:
    generator = networks.build_generator(settings)
    if settings.init_from and settings.init_from not in awaited:
        read_weights(settings.init_from).load_into(generator)


def _check_recipe(settings: Train) -> None:
    networks.build_objective(settings)
    networks.build_adversary(settings)
    networks.optimizer_maker(settings.optimizer)


def _check_callbacks(settings: Train) -> None:
    user_callbacks(settings, [])


def _check_protocol(settings: Train) -> None:
    data = InpaintingData(settings)
    data.setup("fit")
    test = data.test
    readiness.require_readable(test.cases, settings)
