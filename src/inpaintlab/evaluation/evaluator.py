"""Streams the cases through a generator and the scorers, on one device or several."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from inpaintlab.contracts import composite, hide
from inpaintlab.data.loading import load
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Case, Cases
from inpaintlab.evaluation.feature_cache import FeatureCache
from inpaintlab.evaluation.halving import in_parts_that_fit
from inpaintlab.evaluation.scorers import Scorers
from inpaintlab.images.decoding import Pixels
from inpaintlab.images.pictures import show_hole
from inpaintlab.images.sizes import Size, sides
from inpaintlab.inference.filling import Filler, cpu_batch_size
from inpaintlab.inference.noise import Repeatable
from inpaintlab.layers.layout import to_tokens
from inpaintlab.layers.precision import full_precision, matmul_precision
from inpaintlab.masks.combining import hole_ratio
from inpaintlab.metrics.pixel import mean_errors
from inpaintlab.metrics.texture import Moments
from inpaintlab.metrics.tiles import tiles
from inpaintlab.progress import bar
from inpaintlab.storage.records import digest

FIRST_PICTURES, WORST_PICTURES = 8, 4
PICTURE_SIDE = 256


@dataclass
class Score:
    index: int
    name: str
    mask_set: str
    hole_ratio: float
    image_id: str
    mask_id: str
    known_changed: float  # The share of known pixels that the raw output changes greatly.
    hole_changed: bool  # False if the output shows the original in the hole, as no model could.
    error: float
    values: dict[str, float]
    real: dict[str, NDArray] = field(default_factory=dict)
    filled: dict[str, NDArray] = field(default_factory=dict)
    fill_id: str = ""  # Of a fill that no generator of ours has made.
    was_resized: bool = False
    texture: Moments | None = None  # Shared by all of this rank's cases of its mask set and its bands.
    pictures: list[Pixels] | None = None  # Masked, each earlier stage, final, original.


def with_holes(scores: Sequence[Score]) -> list[Score]:
    """With nothing to fill, any model would get a perfect score."""
    return [score for score in scores if score.hole_ratio]


def worst(scores: Sequence[Score]) -> list[Score]:
    return sorted(with_holes(scores), key=lambda score: (-score.error, score.index))[:WORST_PICTURES]


def _rank_of_ranks() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


@dataclass
class Evaluator:
    cases: Cases
    scorers: Scorers
    composited: bool = True
    batch_size: int = 16
    workers: int = 0
    bands: Sequence[Sequence[float]] = ()
    fill: Callable[[Case], None] | None = None  # Fills a case in this process, where it can use the device.

    def run(self, generator: nn.Module | None, device: torch.device, progress: bool = False) -> list[Score] | None:
        """All ranks call this. Rank 0 gets every case's score, in order; the others get None."""
        requests, is_quiet = self.requests(device), not progress or _rank_of_ranks()[0] > 0
        self.start(device)
        with closing(load(self.cases, requests, self.workers)) as batches:
            for batch in bar(batches, "scoring", len(requests), disable=is_quiet):
                for case in batch if self.fill else ():
                    self.fill(case)  # type: ignore[misc]
                self.add(batch, generator, device)
        return self.finish()

    def requests(self, device: torch.device) -> list[range]:
        """This rank's images, in batches. No image is scored twice, so a rank's only batch may be empty."""
        rank, ranks = _rank_of_ranks()
        own = range(rank, len(self.cases.images), ranks)
        size = self.batch_size
        if device.type == "cpu":
            size = min(size, cpu_batch_size(self.cases.size or 256))
        return [own[start : start + size] for start in range(0, max(1, len(own)), size)]

    def start(self, device: torch.device) -> None:
        images_id = digest(self.cases.images.hashes().tobytes())
        self._caches = {
            name: FeatureCache([self.scorers.weight_ids[name], images_id, self.cases.size, device.type])
            for name in self.scorers.embeddings
        }
        self._repeatable: Repeatable | None = None
        self._moments: dict[tuple[object, ...], Moments] = defaultdict(Moments)
        self._scores: list[Score] = []
        self._pictured: list[Score] = []
        self.scorers.to(device)

    def add(self, batch: list[Case], generator: nn.Module | None, device: torch.device) -> None:
        with torch.no_grad(), matmul_precision("ieee"), full_precision(device):
            for _, same_size in groupby(batch, lambda case: case.image.shape):
                new = in_parts_that_fit(self._score, list(same_size), generator, device, self._caches)
                self._scores += new
                self._pictured = _keep_few_pictures(self._pictured + new)

    def finish(self) -> list[Score] | None:
        self.scorers.cpu()
        scores, caches, (rank, ranks) = self._scores, self._caches, _rank_of_ranks()
        self._scores, self._pictured, self._caches = [], [], {}
        if ranks > 1:
            shares: list[list[Score]] = [[] for _ in range(ranks)]
            dist.gather_object(scores, shares if rank == 0 else None)
            if rank:
                return None
            scores = sorted((score for share in shares for score in share), key=lambda score: score.index)
        for name, cache in caches.items():
            if any(score.image_id not in cache.known for score in scores):
                cache.store({score.image_id: score.real[name] for score in scores})
        return scores

    def _score(
        self, cases: list[Case], generator: nn.Module | None, device: torch.device, caches: dict[str, FeatureCache]
    ) -> list[Score]:
        image = _to_tensor([case.image for case in cases], device)
        target = _to_tensor([case.target for case in cases], device) if self.cases.clean else image
        mask = torch.from_numpy(np.stack([case.hole for case in cases])).to(device)[:, None].float()
        is_whole = generator is not None and bool(self.cases.size and target.shape[2:] != sides(self.cases.size))
        if generator is None:
            stages = [_to_tensor([case.filled for case in cases], device)]  # type: ignore[misc]
        elif is_whole and self.cases.size:
            stages = [_to_tensor(self._predict(cases, generator, self.cases.size, device), device)]
        else:
            self._repeatable = self._repeatable or Repeatable(generator, self.cases.seed)
            stages = list(self._repeatable(hide(image, mask), mask))
            if not stages[-1].isfinite().all():
                raise InpaintlabError(f"The generator's output is not finite, in the batch of {cases[0].path}")
            stages = [F.interpolate(stage, target.shape[2:]) for stage in stages[:-1]] + stages[-1:]
            stages = [(stage.float().clamp(0, 1) * 255).round() / 255 for stage in stages]
        known_changed, hole_changed = _changes(stages[-1], image, mask)
        if self.composited and not is_whole:  # A whole photo has its own known pixels, and a copy would be large.
            stages = [composite(stage, image, mask) for stage in stages]
        output = stages[-1]
        values = self.scorers.paired(output, target, mask)
        errors = mean_errors(output, target, mask)["l2"].tolist()
        shown = list(map(_to_pixels, stages))

        scores = [
            Score(
                case.index,
                case.name,
                case.mask_set,
                hole_ratio(case.hole),
                digest(case.image.tobytes() + (b"" if case.clean is None else case.clean.tobytes())),
                digest(np.packbits(case.hole).tobytes()),
                known_changed[row],
                hole_changed[row],
                errors[row],
                {name: column[row] for name, column in values.items()},
                fill_id="" if case.filled is None else digest(case.filled[case.hole].tobytes()),
                was_resized=case.was_resized,
                pictures=self._shrunk(show_hole(case.image, case.hole), *(stage[row] for stage in shown), case.target),
            )
            for row, case in enumerate(cases)
        ]
        for name, embed in self.scorers.embeddings.items():
            real = {score.image_id: caches[name].known.get(score.image_id) for score in scores}
            if absent := {score.image_id: row for row, score in enumerate(scores) if real[score.image_id] is None}:
                real |= zip(absent, embed(target[list(absent.values())]).cpu().numpy().copy())
            for score, filled in zip(scores, embed(output).cpu().numpy().copy()):
                score.real[name], score.filled[name] = real[score.image_id], filled  # type: ignore[assignment]
        for name in self.scorers.extra_sets:
            for score, *both in zip(scores, *(self.scorers.features(name, each, mask) for each in (target, output))):
                score.real[name], score.filled[name] = both
        if self.scorers.hole_vectors:  # Last, so that a batch which runs out of memory has added nothing.
            for score, moments in zip(scores, self.scorers.hole_vectors(output, target, mask)):
                score.texture = self._moments[
                    score.mask_set, *(low < score.hole_ratio <= high for low, high in self.bands)
                ]
                score.texture.products += moments.products
        return scores

    def _shrunk(self, *pictures: Pixels) -> list[Pixels]:
        """To the size at which they will be shown. A dozen cases of phone photos would hold a gigabyte."""
        longest, images = max(PICTURE_SIDE, *sides(self.cases.size or 0)), list(map(Image.fromarray, pictures))
        for image in images:
            image.thumbnail((longest, longest))
        return list(map(np.asarray, images))

    def _predict(self, cases: list[Case], generator: nn.Module, size: Size, device: torch.device) -> list[Pixels]:
        """Whole photos are filled as `predict` fills them."""
        if not self.composited:
            raise InpaintlabError(
                f"{cases[0].path} is filled in crops, so there is no raw output for protocol.composited=false to score"
            )
        filled = [case.image.copy() for case in cases]
        Filler(generator, size, device, seed=self.cases.seed).fill(zip(filled, (case.hole for case in cases)))
        return filled


def _changes(output: Tensor, target: Tensor, mask: Tensor) -> tuple[list[float], list[bool]]:
    """For each image, `Score.known_changed` and `Score.hole_changed`."""
    counts = torch.zeros(3, len(mask), dtype=torch.int64, device=mask.device)
    for tile in tiles(output, margin=0):
        change, is_hole = (tile.cut(output) - tile.cut(target)).abs_().amax(1), tile.cut(mask)[:, 0] > 0
        counts += torch.stack([(change > 0.15) & ~is_hole, ~is_hole, (change > 0.5 / 255) & is_hole]).sum((2, 3))
    changed, known, changed_in_hole = counts
    return (changed / known.clamp_min(1)).tolist(), (changed_in_hole > 0).tolist()


def _keep_few_pictures(scores: list[Score]) -> list[Score]:
    kept = {id(score) for score in worst(scores)} | {id(score) for score in scores if score.index < FIRST_PICTURES}
    for score in scores:
        if id(score) not in kept:
            score.pictures = None
    return [score for score in scores if id(score) in kept]


def _to_tensor(images: list[Pixels], device: torch.device) -> Tensor:
    return torch.from_numpy(np.stack(images)).to(device).permute(0, 3, 1, 2).float().div_(255)


def _to_pixels(images: Tensor) -> NDArray:
    """In bands of rows, so that a large photo is not held in floats once more."""
    return torch.cat([(band * 255).round_().byte() for band in to_tokens(images).split(512, 1)], 1).cpu().numpy()
