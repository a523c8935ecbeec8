"""From the cases' scores to `results.json`, `per_image.csv` and the pictures."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from inpaintlab.data.training_images import TrainingImages
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cautions import cautions
from inpaintlab.evaluation.evaluator import FIRST_PICTURES, PICTURE_SIDE, Evaluator, Score, with_holes, worst
from inpaintlab.evaluation.scorers import Scorers
from inpaintlab.images.pictures import grid, save_png
from inpaintlab.images.sizes import Size, sides, size_label
from inpaintlab.metrics.texture import texture_distance
from inpaintlab.progress import waiting
from inpaintlab.runs.folder import PICTURES
from inpaintlab.storage.atomic import write_json, write_text
from inpaintlab.storage.ownership import matching
from inpaintlab.storage.records import FORMAT_VERSION, digest
from inpaintlab.storage.tables import write_table

RESAMPLES, RESAMPLES_AT_ONCE = 1000, 20
SUSPECT_SHARE = 0.03  # Of a prediction's known pixels, changed greatly.

log = logging.getLogger(__name__)

Bands = Sequence[Sequence[float]]


def _group(scores: Sequence[Score], scorers: Scorers, with_sets: bool = True) -> dict[str, Any]:
    """Paired metrics average each case's mask sets first. A photo with several masks of its own is several cases."""
    numbers: dict[tuple[int, str], int] = {}
    case_of_score = np.array([numbers.setdefault((score.index, score.name), len(numbers)) for score in scores], int)
    _, photo_of_case = np.unique([index for index, _ in numbers], return_inverse=True)
    group: dict[str, Any] = {"n": len(numbers), "metrics": {}, "intervals": {}, "unavailable": {}}
    for name in scores[0].values if scores else ():
        by_case = np.bincount(case_of_score, [score.values[name] for score in scores]) / np.bincount(case_of_score)
        group["metrics"][name], group["intervals"][name] = float(by_case.mean()), _interval(by_case, photo_of_case)
    for name, value in _over_sets(scores, scorers).items() if scores and with_sets else ():
        group["metrics"][name] = None if isinstance(value, str) else value
        if isinstance(value, str):
            group["unavailable"][name] = value
    return group


def _over_sets(scores: Sequence[Score], scorers: Scorers) -> dict[str, float | str]:
    values: dict[str, float | str] = {}
    if scorers.hole_vectors:
        values["texture"] = texture_distance(dict.fromkeys(score.texture for score in scores if score.texture))
    for source in scores[0].real:
        real = np.stack([score.real[source] for score in scores])
        filled = np.stack([score.filled[source] for score in scores])
        values |= scorers.compare(source, real, filled)
    return values


def _interval(values: NDArray, photos: NDArray) -> list[float]:
    """The 95% percentile bootstrap interval of the mean. It resamples photos, since one photo's cases are alike."""
    rng, sums, counts = np.random.default_rng(0), np.bincount(photos, values), np.bincount(photos)
    draws = (
        rng.integers(len(sums), size=(RESAMPLES_AT_ONCE, len(sums))) for _ in range(RESAMPLES // RESAMPLES_AT_ONCE)
    )
    return np.quantile([sums[chosen].sum(1) / counts[chosen].sum(1) for chosen in draws], [0.025, 0.975]).tolist()


def summarise(scores: Sequence[Score], scorers: Scorers, bands: Bands = ()) -> dict[str, Any]:
    """Overall, for each mask set and for each band. Empty masks are left out."""
    if empty := {score.mask_set for score in scores} - {score.mask_set for score in with_holes(scores)}:
        raise InpaintlabError(f"Every mask of the set {min(empty)} is empty, so there is nothing to score")
    scores, mask_sets = with_holes(scores), {}
    for name in dict.fromkeys(score.mask_set for score in scores):
        members = [score for score in scores if score.mask_set == name]
        mask_sets[name] = _group(members, scorers)
        mask_sets[name]["bands"] = {
            f"{low:g}-{high:g}": _group([score for score in members if low < score.hole_ratio <= high], scorers)
            for low, high in bands
        }
    # Pooling mask sets would put each original into a distribution twice, so those metrics are averaged.
    overall = _group(scores, scorers, with_sets=False)
    for group in mask_sets.values():
        overall["unavailable"] |= group["unavailable"]
    for name in next(iter(mask_sets.values()))["metrics"]:
        values = [group["metrics"][name] for group in mask_sets.values()]
        overall["metrics"].setdefault(name, None if None in values else float(np.mean(values)))
    return {**overall, "mask_sets": mask_sets}


def describe_protocol(evaluator: Evaluator, scores: Sequence[Score]) -> dict[str, Any]:
    """What two results must share to be comparable. Images and masks are hashed as they were scored."""
    return {
        "images": digest(sorted({score.index: score.image_id for score in scores}.values())),
        "masks": digest(sorted((score.image_id, score.mask_id) for score in scores)),
        "composited": evaluator.composited,
        "feature_weights": evaluator.scorers.weight_ids,
    }


def _trained_on(evaluator: Evaluator, scores: Sequence[Score], training: TrainingImages) -> dict[str, Any]:
    images = evaluator.cases.images.select(np.unique([score.index for score in scores]))
    count, is_all = training.count_among(images)
    return {"trained_on": count if is_all else None, "trained_on_is_complete": is_all, "trained_on_at_least": count}


def _suspects(scores: Sequence[Score]) -> dict[str, list[str]]:
    """A generator of ours may redraw known pixels freely; a file that does was probably made for another mask."""
    unchanged = [score.name for score in scores if not score.hole_changed]
    flagged = [score.name for score in scores if score.known_changed > SUSPECT_SHARE]
    return {"flagged": unchanged if len(unchanged) == len(scores) else flagged, "same_as_original": unchanged}


def describe_results(
    evaluator: Evaluator,
    scores: Sequence[Score],
    name: str,
    evaluated: Mapping[str, Any],
    training: TrainingImages | None,
) -> dict[str, Any]:
    """`training` is None for what is no model of ours."""
    with waiting("summing up"):
        summary, scored = summarise(scores, evaluator.scorers, evaluator.bands), with_holes(scores)
    protocol = describe_protocol(evaluator, scored)
    extras = {name: extra.settings for name, extra in evaluator.scorers.extras.items()}
    return {
        "format_version": FORMAT_VERSION,
        "protocol_id": digest(protocol),
        **summary,
        "empty_masks": len(scores) - len(scored),
        **({"resized_answers": count} if (count := sum(score.was_resized for score in scored)) else {}),
        **(_trained_on(evaluator, scored, training) if training else {}),
        "protocol": {
            "name": name,
            **protocol,
            "seed": evaluator.cases.seed,
            **({"extra_metrics": extras} if extras else {}),
            **({"clean": str(evaluator.cases.clean.files.folder)} if evaluator.cases.clean else {}),
            **evaluator.cases.framing(),
            "folder": str(evaluator.cases.images.folder),
        },
        "evaluated": dict(evaluated),
        **_suspects(scored if evaluated["kind"] == "predictions" else []),
    }


def write_results(folder: Path, results: Mapping[str, Any], scores: Sequence[Score]) -> None:
    """Write the results. per_image.csv comes first and marks the rest as ours. results.json comes last."""
    (folder / "results.json").unlink(missing_ok=True)
    rows = [
        {"image": score.name, "mask_set": score.mask_set, "hole_ratio": score.hole_ratio}
        | {name: value if score.hole_ratio else None for name, value in score.values.items()}
        for score in scores
    ]
    write_table(folder / "per_image.csv", rows)
    write_text(folder / "case_ids.txt", "".join(f"{digest([score.image_id, score.mask_id])}\n" for score in scores))
    pictures = _write_pictures(folder / "pictures", with_holes(scores))
    write_json(folder / "results.json", {**results, "pictures": pictures})


def sample_sheet(scores: Sequence[Score], size: Size) -> Image.Image:
    """The first images under the last mask set. Photos that are scored whole come in any shape, so they are padded."""
    rows = [s.pictures for s in scores if s.index < FIRST_PICTURES and s.mask_set == scores[-1].mask_set]
    return grid([[np.asarray(ImageOps.pad(Image.fromarray(p), sides(size)[::-1])) for p in row] for row in rows if row])


def _write_pictures(folder: Path, scores: Sequence[Score]) -> dict[str, list[dict[str, str]]]:
    """Strips of masked, filled and original: the first images under the last mask set, and the worst cases."""
    for stale in matching(folder.parent, [PICTURES]):
        stale.unlink()
    first = [score for score in scores if score.index < FIRST_PICTURES and score.mask_set == scores[-1].mask_set]
    listed: dict[str, list[dict[str, str]]] = {"first": [], "worst": []}
    for kind, chosen in (("first", first), ("worst", worst(scores))):
        for number, score in enumerate(chosen):
            assert score.pictures is not None
            panels = [Image.fromarray(score.pictures[position]) for position in (0, -2, -1)]
            for panel in panels:
                panel.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
            save_png(grid([[np.asarray(panel) for panel in panels]]), folder / f"{kind}-{number}.png")
            listed[kind].append({"image": score.name, "mask_set": score.mask_set})
    return listed


def log_results(results: dict[str, Any], folder: Path) -> None:
    """Print the scores of each mask set and band, and what a reader must know before trusting them."""
    groups: dict[str, Any] = {}
    for name, mask_set in results["mask_sets"].items():
        groups |= {name: mask_set} | {f"{name} {band}": group for band, group in mask_set["bands"].items()}
    for name, group in groups.items():
        values = [
            f"{metric} {'n/a' if value is None else f'{value:.4g}'}" for metric, value in group["metrics"].items()
        ]
        log.info("  ".join([f"{name} (n={group['n']:,})", *values]))
    for metric, reason in results["unavailable"].items():
        log.info(f"{metric} is not available: {reason}")
    for caution in cautions(results):
        log.warning(caution)
    size = f" at {size_label(side)} px" if (side := results["protocol"]["image_size"]) else ""
    log.info(f"Results: {folder / 'results.json'} (protocol {results['protocol_id']}{size})")
