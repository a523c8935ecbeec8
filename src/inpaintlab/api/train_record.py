"""What a run writes down at each start: what it is, and where it runs."""

from contextlib import suppress
from typing import Any

import torch

from inpaintlab.api import inputs
from inpaintlab.api.behaviour import describe_code
from inpaintlab.api.resuming import Resumed
from inpaintlab.config.identity import Run
from inpaintlab.config.schema import Train
from inpaintlab.data.recorded import RecordedSplit, TrainingImages
from inpaintlab.data.splits import Split
from inpaintlab.data.torch_dataset import MOST_DIGESTED, Items
from inpaintlab.images.contents import file_digests
from inpaintlab.images.formats import SUFFIXES
from inpaintlab.inference.weights import Weights
from inpaintlab.progress import waiting
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.records import FORMAT_VERSION, DamagedRecord, read_record
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.training.provenance import plug_ins, provenance


def record_run(settings: Train, split: Split, folder: RunFolder, stored: Resumed | None, start: Weights | None) -> None:
    plain, recorded = settings.model_dump(), RecordedSplit(folder.path)
    is_all_known = not isinstance(split.train, Items) or len(split.train) <= MOST_DIGESTED
    trained_on = TrainingImages(file_digests(split.train), is_all_known)
    if stored:
        run = stored.run
        earlier = inputs.training_images(folder, settings.dataset)
    else:
        with waiting("recording what each part does", in_logs=False):
            run = Run(settings=plain, masks=inputs.mask_digests(plain), code=describe_code(plain, {}))
        earlier = trained_on
    if start:
        run.start = inputs.model_of(start)
        earlier = inputs.training_images(RunFolder.around(start.path), settings.dataset)
    folder.results.unlink(missing_ok=True)  # An extended run's old results are not those of its weights.
    run.write(folder)
    folder.write_settings(plain)
    is_kept = stored is not None and stored.has_recorded_split
    if not is_kept or recorded.record["val"].get("folder") != str(split.val.folder):  # Moved, or of format 1
        recorded.write(split, trained_on | earlier, recorded.record["suffixes"] if is_kept else SUFFIXES)


def record_start(settings: Train, folder: RunFolder, step: int, device: torch.device) -> None:
    folder.update_status(state="running", error=None, **({} if settings.restart else {"restarted": None}))
    path = folder.path / "provenance.json"
    starts: list[Any] = []
    with suppress(DamagedRecord):
        starts = read_record(path)["starts"]
    start = provenance(device) | {"step": step, "ranks": settings.devices * settings.nodes}
    start["plug_ins"] = plug_ins(settings.model_dump())
    write_json(path, {"format_version": FORMAT_VERSION, "starts": [*starts, start]})
