"""What a W&B run shows beside its curves. All of it comes from the run's folder, so it can be sent at any time."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from inpaintlab.errors import InpaintlabError
from inpaintlab.metrics import names
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.record import Run, settings_of
from inpaintlab.storage.records import digest, flatten, read_record
from inpaintlab.storage.tables import read_table


def test_metrics(results: Mapping[str, Any]) -> dict[str, Any]:
    by_set = {name: group["metrics"] for name, group in results["mask_sets"].items()}
    summary = {"n": results["n"], **results["metrics"], **by_set}
    return {f"test/{key.replace('.', '/')}": value for key, value in flatten(summary) if value is not None}


def seed_group(run: Run) -> str:
    """A name that runs share if they differ only in their seed, also where each has its own seed's first stage."""
    start = run.start and (run.start.digest or run.start.source)
    if run.start and run.start.run and run.start.run.settings.seed == run.settings.seed:
        start = seed_group(run.start.run)
    data = run.data and run.data.get("contents", run.data["fingerprint"])
    traits = [run.recipe, run.settings.steps, run.callbacks | run.limits, data, run.masks.get("mask"), start]
    code = [run.training_code] if run.training_code else []
    labels = [label for label in run.settings.labels.values() if label and label != "none"]
    return "-".join([*labels, digest(traits + code)[:8]])


def stored_rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    with suppress(InpaintlabError):  # A new run has none.
        for row in read_table(folder.path / "metrics.csv"):
            yield {key: (int if key == "step" else float)(cell) for key, cell in row.items() if cell}


class BestScores:
    """Each metric's best validation so far, and the step of the one that chooses best.ckpt."""

    def __init__(self, monitor: str, protocol: Mapping[str, Any]) -> None:
        self.monitor, self.protocol = monitor, protocol
        self.known = {*names.ALL, *(protocol.get("extra_metrics") or ())}
        self.summary: dict[str, float] = {}

    def note(self, row: Mapping[str, Any]) -> bool:
        """Returns whether any has improved."""
        before = dict(self.summary)
        for name in (key.removeprefix("val/") for key in row if key.startswith("val/")):
            metric = names.metric_of(name)
            if metric not in self.known:  # The direction of what a callback logs is not known.
                continue
            sign, best = 1 if names.higher_is_better(metric, self.protocol) else -1, self.summary.get(f"best/{name}")
            if best is None or sign * row[f"val/{name}"] > sign * best:
                self.summary[f"best/{name}"] = row[f"val/{name}"]
                if metric == self.monitor and "step" in row:
                    self.summary["best/step"] = row["step"]
        return self.summary != before


def log_scores(run: Any, results: Mapping[str, Any]) -> None:
    cost = {key: value for key, value in results["evaluated"].items() if key in ("parameters", "gmac")}
    run.summary.update(test_metrics(results) | {"test/protocol_id": results["protocol_id"]} | cost)


def log_pictures(run: Any, folder: RunFolder) -> None:
    """The first and the worst test cases, each with its scores."""
    import wandb

    results = read_record(folder.results)
    # In the file, a quote stands before a name that a spreadsheet would take for a formula.
    cases = {(row["image"].lstrip("'"), row["mask_set"]): row for row in read_table(folder.per_image)}
    numbers = [column for column in next(iter(cases.values())) if column not in ("image", "mask_set")]
    table = wandb.Table(columns=["kind", "image", "mask_set", "masked, filled, original", *numbers])
    for kind, listed in results["pictures"].items():
        for number, case in enumerate(listed):
            row = cases[case["image"].lstrip("'"), case["mask_set"]]
            picture = wandb.Image(str(folder.path / "pictures" / f"{kind}-{number}.png"))
            scores = [float(row[column]) if row[column] else None for column in numbers]
            table.add_data(kind, case["image"], case["mask_set"], picture, *scores)
    run.summary["test/pictures"] = table


def save_log(run: Any, folder: RunFolder) -> None:
    """The console has only what was printed while the client ran. This has every start, and every rank's trouble."""
    if not run.disabled:
        run.save(shutil.copy(folder.log, run.dir), base_path=run.dir, policy="end")


def log_weights(run: Any, folder: RunFolder, results: Mapping[str, Any]) -> None:
    import wandb

    metadata = settings_of(folder).model_dump(include={"labels", "model", "image_size", "seed"}) | results["evaluated"]
    metadata |= {"protocol_id": results["protocol_id"], "metrics": results["metrics"]}
    artifact = wandb.Artifact(f"weights-{run.id}", type="model", metadata=metadata)
    artifact.add_file(str(folder.weights), skip_cache=True)  # The client's cache is in the home folder.
    run.log_artifact(artifact, aliases=["latest", f"step-{results['evaluated']['step']}"])
