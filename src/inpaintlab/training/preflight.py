"""The pre-flight checks: what would spoil a run late or in silence, found before its first step.

A run, `inpaintlab check` and a study all go through the one list in `Preflight.checks`.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from filelock import FileLock
from joblib import Parallel, delayed

from inpaintlab.builders import build, mask_sampler
from inpaintlab.components import BUILT_IN, targets_in
from inpaintlab.config.schema import Learning, Train
from inpaintlab.data.audit import empty_mask_problems
from inpaintlab.data.splits import Split
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.polarity import hole_setting, inverted_masks
from inpaintlab.images.contents import contents_id
from inpaintlab.layers.batch_norm import span_ranks
from inpaintlab.metrics import names
from inpaintlab.metrics.distribution import why_unavailable
from inpaintlab.runs.inputs import mask_digests
from inpaintlab.storage.records import abridge, cache_folder, digest
from inpaintlab.training import trial
from inpaintlab.training.datamodule import InpaintingData
from inpaintlab.training.init_from import Start, start_from
from inpaintlab.training.module import InpaintingGAN
from inpaintlab.training.schedules import require_learning
from inpaintlab.training.splitting import Splitting
from inpaintlab.training.trainer import ONE_EPOCH, user_callbacks

log = logging.getLogger(__name__)

INCEPTION_FEATURES = 2048
READERS = 8
RESTORES = (
    "With mask.paired=true, the model learns to restore what is under the masks. "
    "If they cover objects that it is to remove, use mask.avoid=DIR instead."
)


class Check(NamedTuple):
    """One pre-flight check, which raises an `InpaintlabError` if it fails.

    Attributes:
        reads: The settings on which its verdict depends. Cells that share them share the check.
    """

    run: Callable[[], object]
    reads: Sequence[Any]


@dataclass
class Preflight:
    """Builds what a job needs, and tries it. A run then trains with `module` and `data`.

    Attributes:
        device: Where components are tried. None means a CPU that stands in for the job's own device.
        split: The recorded split of a run that has begun.
        step: The step at which a run that has begun goes on. None for a new run.
        is_quick: Leave the trial of built-in networks to the run itself, as a study does.
        awaits_start: `init_from` names a run that an earlier cell has yet to make.
    """

    settings: Train
    device: torch.device | None = None
    split: Split | None = None
    step: int | None = None
    is_quick: bool = False
    awaits_start: bool = False

    def checks(self) -> list[Check]:
        run = self.settings
        networks = [run.model_dump(include=set(Learning.model_fields) - {"seed"})]
        data = [
            run.dataset,
            run.mask,
            run.avoided_masks,
            run.module,
            run.crop,
            run.augment,
            run.image_size,
            self.step is None,
        ]
        test = [*data, run.protocol.model_dump(), run.monitor, run.val_images, run.test_images, run.pretrained]
        start = [run.init_from, run.init_key, run.init_only, run.init_strict, run.init_keep, self.awaits_start]
        return [
            Check(self._schedule_learns, [run.schedule, run.steps, self.step]),
            Check(self._networks_build, networks),
            Check(self._start_loads, networks + start),
            Check(self._micro_batches_fit, [*networks, run.world_size]),
            Check(self._callbacks_build, [run.callbacks]),
            Check(self._monitor_has_enough_images, test),
            Check(self._samples_are_sound, [*data, run.protocol.model_dump()]),
            Check(self._test_is_readable, test),
            Check(self._masks_are_not_inverted, [*test, run.allow_large_holes]),
            Check(self._networks_run, [*networks, self.step is None]),
            Check(self._metrics_run, test),
        ]

    @cached_property
    def module(self) -> InpaintingGAN:
        return InpaintingGAN.of(self.settings)

    @cached_property
    def data(self) -> InpaintingData:
        return InpaintingData(self.settings, self.split, steps_per_epoch=ONE_EPOCH)

    @cached_property
    def start(self) -> Start | None:
        """What `init_from` named, once `module` holds it."""
        is_due = self.settings.init_from and self.step is None and not self.awaits_start
        return start_from(self.module, self.settings) if is_due else None

    def _schedule_learns(self) -> None:
        if self.settings.schedule:
            require_learning(build(self.settings.schedule, "schedule"), range(self.step or 0, self.settings.steps))

    def _networks_build(self) -> object:
        return self.module

    def _start_loads(self) -> object:
        return self.start

    def _micro_batches_fit(self) -> None:
        if size := self.settings.micro_batch_size:
            module, ranks = InpaintingGAN.of(self.settings), self.settings.world_size
            span_ranks(module)
            Splitting([module], ranks).require_part(size, self.settings.batch_size // ranks)

    def _callbacks_build(self) -> None:
        user_callbacks(self.settings, [])

    def _monitor_has_enough_images(self) -> None:
        monitor, images = self.settings.monitor, len(self.data.split.val.sample(self.settings.val_images))
        if monitor in names.DISTRIBUTION and (reason := why_unavailable(monitor, images, INCEPTION_FEATURES)):
            advice = (
                "so it could not choose best.ckpt. Choose another monitor, or validate on more images (val_images)."
            )
            self._refuse([f"monitor={monitor} is not available on {images:,} images ({reason}), {advice}"])

    def _samples_are_sound(self) -> None:
        trial.try_masks(self.settings)
        self.data.setup("fit")
        self._refuse(self.data.split.problems() + empty_mask_problems(self.data.training_set))
        self.data.training_set[[(0, 0), (len(self.data.split.train) - 1, 1)]]

    def _test_is_readable(self) -> None:
        """Read all that the test at the end will read. The cache remembers a test that has passed."""
        trial.try_masks(self.settings)
        settings, cases = self.settings, self.data.test.cases
        masks = {key: value for key, value in mask_digests(settings).items() if key != "mask"}
        test = [[contents_id(cases.images), masks], settings.image_size, settings.protocol.model_dump()]
        passed = cache_folder("readable") / digest(test)

        def problem(index: int) -> str | None:
            try:
                cases[[index]]
            except InpaintlabError as error:
                return str(error)
            return None

        with FileLock(passed.with_suffix(".lock")):
            if passed.exists():
                return
            cases[[0]]  # What fails for every image, such as a band that cannot be met, fails once.
            found = Parallel(READERS, prefer="threads")(map(delayed(problem), range(1, len(cases.images))))
            if problems := [f"\n  {message}" for message in dict.fromkeys(found) if message]:
                raise InpaintlabError(
                    f"The test at the end would fail on {len(problems):,} files:{abridge(problems)}\n"
                    "Repair or remove them. A run that has begun then goes on with allow_changed_data=true."
                )
            passed.touch()

    def _masks_are_not_inverted(self) -> None:
        if not self.settings.allow_large_holes:
            tests = self.data.test.cases.mask_sets.values()
            training = inverted_masks([mask_sampler(self.settings.mask)], "mask.hole")
            training += inverted_masks(filter(None, [self.data.training_set.avoided]), "mask.avoid={root:DIR,hole:...}")
            self._refuse(training or inverted_masks(tests, hole_setting(tests)))

    def _networks_run(self) -> None:
        plug_ins = set(targets_in([self.settings.generator, self.settings.discriminator])) - set(BUILT_IN)
        plug_ins |= set(targets_in(self.settings.model_dump(include={"module", "losses", "adversarial"}))) - set(
            BUILT_IN
        )
        if self.step is None and (plug_ins or self.settings.discriminator_augment or not self.is_quick):
            may_need_gpu = self.device is None and self.settings.accelerator != "cpu"
            trial.try_networks(self.settings, self.device or torch.device("cpu"), may_need_gpu)

    def _metrics_run(self) -> None:
        trial.try_metrics(self.data.test.scorers, self.settings, self.device or torch.device("cpu"))

    def _refuse(self, problems: Sequence[str]) -> None:
        """A run that has begun is not thrown away for these, and only gets a warning."""
        if problems and self.step is None:
            raise InpaintlabError("\n".join(problems))
        for problem in problems:
            log.warning(problem)
