"""From the cases' scores to `results.json`, `per_image.csv` and the pictures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from inpaintlab.evaluation.cases import RESIZING
from inpaintlab.evaluation.evaluator import FIRST_PICTURES, Evaluator, Score, worst
from inpaintlab.evaluation.scorers import Scorers
from inpaintlab.images.pictures import grid, save_png
from inpaintlab.metrics.distribution import compare_sets
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.records import FORMAT_VERSION, digest
from inpaintlab.storage.tables import write_table

RESAMPLES = 1000
SUSPECT_SHARE = 0.03  # Of a prediction's known pixels, changed greatly.
PICTURE_SIDE = 256

Bands = Sequence[Sequence[float]]


def _group(scores: Sequence[Score], scorers: Scorers, with_sets: bool = True) -> dict[str, Any]:
    """Paired metrics average each image's cases first, so that an interval resamples images."""
    images, image_of_case = np.unique([score.index for score in scores], return_inverse=True)
    group: dict[str, Any] = {"n": len(images), "metrics": {}, "intervals": {}, "unavailable": {}}
    for name in scores[0].values if scores else ():
        values = np.array([score.values[name] for score in scores])
        defined = ~np.isnan(values)
        counts = np.bincount(image_of_case[defined])
        by_image = np.bincount(image_of_case[defined], values[defined])[counts > 0] / counts[counts > 0]
        if len(by_image):
            group["metrics"][name], group["intervals"][name] = float(by_image.mean()), _interval(by_image)
        else:
            group["metrics"][name], group["unavailable"][name] = None, "every mask is empty"
    for network in scorers.embeddings if scores and with_sets else ():
        reported = scorers.set_metrics(network)
        real = np.stack([score.real[network] for score in scores])
        filled = np.stack([score.filled[network] for score in scores])
        for name, value in compare_sets(real, filled, reported).items():
            group["metrics"][reported[name]] = None if isinstance(value, str) else value
            if isinstance(value, str):
                group["unavailable"][reported[name]] = value
    return group


def _interval(values: NDArray) -> list[float]:
    """The 95% percentile bootstrap interval of the mean."""
    rng = np.random.default_rng(0)
    means = [values[rng.integers(len(values), size=len(values))].mean() for _ in range(RESAMPLES)]
    return np.quantile(means, [0.025, 0.975]).tolist()


def summarise(scores: Sequence[Score], scorers: Scorers, bands: Bands = ()) -> dict[str, Any]:
    """Overall, for each mask set and for each band."""
    mask_sets = {}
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


def write_results(
    folder: Path, evaluator: Evaluator, scores: Sequence[Score], name: str, bands: Bands, evaluated: Mapping[str, Any]
) -> dict[str, Any]:
    protocol = describe_protocol(evaluator, scores)
    size = evaluator.cases.size
    results = {
        "format_version": FORMAT_VERSION,
        "protocol_id": digest(protocol),
        **summarise(scores, evaluator.scorers, bands),
        "protocol": {
            "name": name,
            **protocol,
            "seed": evaluator.cases.seed,
            "image_size": size,
            "resizing": RESIZING if size else "none",
            "folder": str(evaluator.cases.images.folder),
        },
        "evaluated": dict(evaluated),
        # A generator of ours may redraw known pixels freely; a file that does was probably made for another mask.
        "flagged": [s.name for s in scores if s.known_changed > SUSPECT_SHARE and evaluated["kind"] == "predictions"],
        "pictures": _write_pictures(folder / "pictures", scores),
    }
    rows = [
        {"image": score.name, "mask_set": score.mask_set, "hole_ratio": score.hole_ratio}
        | {name: None if np.isnan(value) else value for name, value in score.values.items()}
        for score in scores
    ]
    write_table(folder / "per_image.csv", rows)
    write_json(folder / "results.json", results)
    return results


def _write_pictures(folder: Path, scores: Sequence[Score]) -> dict[str, list[dict[str, str]]]:
    """Strips of masked, filled and original: the first images under the last mask set, and the worst cases."""
    for stale in [*folder.glob("first-*.png"), *folder.glob("worst-*.png")]:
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
