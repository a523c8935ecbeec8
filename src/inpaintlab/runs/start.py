"""What a run writes down at each start: what it is, its split, its code, and where it runs."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from inpaintlab.data.recorded import RecordedSplit
from inpaintlab.data.splits import Split
from inpaintlab.data.training_images import TrainingImages
from inpaintlab.images.formats import SUFFIXES
from inpaintlab.runs import inputs
from inpaintlab.runs.folder import RESULT_FILES, RunFolder
from inpaintlab.runs.outcome import keep_sources
from inpaintlab.runs.provenance import plug_ins, provenance
from inpaintlab.runs.record import Model, Run
from inpaintlab.runs.resume import Resumed
from inpaintlab.spec import JobSpec
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.ownership import matching
from inpaintlab.storage.records import FORMAT_VERSION, DamagedRecord, read_record

log = logging.getLogger(__name__)


def record_start(
    spec: JobSpec,
    split: Split,
    resumed: Resumed | None,
    start: Model | None,
    pretrained: dict[str, str],
    step: int,
    device: torch.device,
) -> None:
    """Write the run's records, in today's format. `start` holds the weights of `init_from`, in a new run."""
    assert spec.identity is not None
    settings, folder = spec.training, RunFolder(spec.folder)
    recorded, has_trained = RecordedSplit(folder.path), resumed is not None and resumed.has_trained
    earlier: TrainingImages | None
    if resumed:
        run, earlier = resumed.run, inputs.training_images(folder, settings.dataset)
    else:
        run = Run(**dict(spec.identity), masks=inputs.mask_digests(settings), start=start)
        earlier = inputs.training_images(RunFolder.around(Path(start.source)), settings.dataset) if start else None

    if has_trained and folder.results.exists():  # They are another test's, of the same weights.
        log.info(f"The earlier results are set aside in {folder.set_aside(matching(folder.path, RESULT_FILES))}")
    folder.results.unlink(missing_ok=True)  # An extended run's old results are not those of its weights.
    run.replaced(pretrained=pretrained).write(folder)
    keep_sources(folder, run, spec.sources)
    is_kept = resumed is not None and resumed.has_recorded_split
    if not is_kept or recorded.record["val"].get("folder") != str(split.val.folder):
        trained_on = TrainingImages.of(split.train)
        recorded.write(
            split, trained_on | (earlier or trained_on), recorded.record["suffixes"] if is_kept else SUFFIXES
        )

    changes: dict[str, Any] = {"state": "running", "error": None, "restart_due": False}
    changes |= ({} if settings.restart else {"restarted": None}) | ({} if has_trained else {"stopped_short_of": None})
    folder.update_status(**changes)
    path, starts = folder.path / "provenance.json", []
    with suppress(DamagedRecord):
        starts = read_record(path)["starts"]
    this_start = provenance(device) | {"step": step, "ranks": settings.world_size, "plug_ins": plug_ins(settings)}
    write_json(path, {"format_version": FORMAT_VERSION, "starts": [*starts, this_start]})
