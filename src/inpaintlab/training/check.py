"""`inpaintlab check`: the pre-flight checks without the run, and a look at every file and at this machine."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from inpaintlab.config.schema import Check as CheckSettings
from inpaintlab.config.schema import Learning
from inpaintlab.data import audit
from inpaintlab.data.prepare import shared_in_source
from inpaintlab.data.training_set import TrainingSet, draws
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import UnreadableImage, read_photo
from inpaintlab.images.pictures import GAP, grid, save_png, show_hole
from inpaintlab.masks import MaskFolder
from inpaintlab.masks.combining import regimes_of
from inpaintlab.runs.claim import require_usable_folder
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.inputs import look_at_every_file
from inpaintlab.runs.resume import require_same_run
from inpaintlab.spec import JobSpec
from inpaintlab.storage.ownership import require_replaceable
from inpaintlab.storage.records import digest
from inpaintlab.training.hardware import machine_problems
from inpaintlab.training.preflight import RESTORES, Check, Preflight

SHEET_SIDE = 6
MASKS_DRAWN = 500


class Checker:
    """Checks the cells of one command, and what several share only once.

    Args:
        is_thorough: Also read every file, print what was found and write a contact sheet, as `check` does.
        awaited: The run folders that earlier cells will have written by the time that the others start.
    """

    def __init__(self, is_thorough: bool, awaited: frozenset[str] = frozenset()) -> None:
        self.is_thorough, self.awaited = is_thorough, awaited
        self._findings: dict[str, list[str]] = {}

    def problems(self, spec: JobSpec) -> list[str]:
        """What would fail in the job. A folder that it must not use is the only problem that is then looked for."""
        settings, folder = spec.training, RunFolder(spec.folder)
        awaits_start = settings.init_from in self.awaited
        preflight = Preflight(settings, is_quick=not self.is_thorough, awaits_start=awaits_start)
        found = []
        try:
            if spec.identity:
                require_usable_folder(spec.identity)
            if self.is_thorough:
                require_replaceable([sheet := spec.folder / "check.png"], _is_contact_sheet(sheet), "run_dir")
        except InpaintlabError as error:
            return [str(error)]
        try:
            if spec.identity and folder.has_progress() and not settings.restart:
                if self.is_thorough:
                    look_at_every_file(preflight.data.split)
                preflight.step = folder.status().step or 0
                require_same_run(folder, spec.identity, awaits_start)
        except InpaintlabError as error:
            found.append(str(error))
        for check in [*preflight.checks(), *(_audits(preflight, spec.folder) if self.is_thorough else ())]:
            if (key := digest([check.run.__name__, check.reads])) not in self._findings:
                try:
                    result = check.run()
                    self._findings[key] = result if isinstance(result, list) else []
                except InpaintlabError as error:
                    self._findings[key] = [str(error)]
            found += self._findings[key]
        return list(dict.fromkeys(found))


def _audits(preflight: Preflight, folder: Path) -> Iterator[Check]:
    settings = preflight.settings
    assert isinstance(settings, CheckSettings)

    def images() -> list[str]:
        split = preflight.data.split
        print(split.summary(), flush=True)
        return audit.image_problems(split.train.sample(settings.check_images), split.val) + shared_in_source(split)

    def masks() -> list[str]:
        preflight.data.setup("fit")
        if preflight.data.training_set.paired and not settings.avoided_masks:
            print(RESTORES)
        return _look_at_samples(preflight.data.training_set, folder / "check.png")

    def machine() -> list[str]:
        return machine_problems(settings, preflight.module)

    yield Check(machine, [settings.model_dump(include={*Learning.model_fields, "devices", "nodes"} - {"seed"})])
    yield Check(images, [settings.dataset])
    yield Check(masks, [settings.dataset, settings.mask, settings.avoided_masks, settings.augment, settings.image_size])


def _look_at_samples(samples: TrainingSet, sheet: Path) -> list[str]:
    """Print a histogram of hole ratios, write the contact sheet, and read every mask file."""
    holes, tiles = [], []
    for index, position in next(draws(len(samples.images), samples.seed, MASKS_DRAWN, range(1))):
        if position < SHEET_SIDE**2 or samples.has_own_masks:
            image, hole, _ = samples.sample(index, position)
            tiles.append(show_hole(image, hole))
        else:
            hole = samples.drawn_hole(position)
        holes.append(audit.HoleSummary.of(hole))
    print(audit.histogram(np.array([hole.ratio for hole in holes])))
    save_png(grid([tiles[row * SHEET_SIDE : (row + 1) * SHEET_SIDE] for row in range(SHEET_SIDE)]), sheet)
    print(f"Contact sheet: {sheet}")
    folders = [regime for regime in regimes_of(samples.masks) if isinstance(regime, MaskFolder)]
    folders += [samples.avoided] if samples.avoided else []
    return [problem for masks in folders for problem in audit.mask_problems(masks.files, masks.rule)]


def _is_contact_sheet(path: Path) -> bool:
    """Whether a picture has the white lines of our grid, and tiles between them."""
    try:
        is_white = np.asarray(read_photo(path)).min(2) == 255
    except UnreadableImage:
        return False
    (height, rest), (width, other) = (divmod(side + GAP, SHEET_SIDE) for side in is_white.shape)
    lines = is_white[height - GAP :: height], is_white[:, width - GAP :: width]
    return not rest and not other and all(line.all() for line in lines) and not is_white.all()
