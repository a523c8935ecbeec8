"""One rank of one evaluation."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch.distributed as dist
from tqdm import tqdm

from inpaintlab.commands import devices
from inpaintlab.commands.builders import build
from inpaintlab.commands.config import Settings
from inpaintlab.commands.scoring import build_cases, print_results
from inpaintlab.config.schema import Evaluate, validate
from inpaintlab.data.loading import load
from inpaintlab.data.splits import photos_in
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Cases, GivenMasks
from inpaintlab.evaluation.cost import describe_generator
from inpaintlab.evaluation.evaluator import Evaluator
from inpaintlab.evaluation.results import write_results
from inpaintlab.evaluation.scorers import Scorers
from inpaintlab.evaluation.sources import BASELINES, InputWriter, Predictions
from inpaintlab.images.listing import Listing, list_images
from inpaintlab.images.pairing import Partners
from inpaintlab.inference.weights import Weights, read_weights, require_size
from inpaintlab.storage.run_folder import RunFolder, differences

DATASET_SIZE = 256
# A run folder may come from a stranger, so its config.yaml can name only these.
OWN_DATASETS = [
    f"inpaintlab.data.{name}" for name in ("demo.demo", "datasets.folder", "datasets.places365", "celebahq.celebahq")
]


def run(plain: Settings) -> None:
    settings = validate(Evaluate, plain)
    output = Path(plain["output"])
    _require_free(output, settings)
    device = devices.own_device(settings)
    workers = devices.loader_workers(settings, device)
    weights = read_weights(settings.checkpoint) if settings.checkpoint else None
    trained = _training_settings(weights)
    size = settings.image_size or (weights and weights.architecture.image_size)
    originals = _originals(settings, trained)
    cases = _cases(settings, originals.sample(settings.max_images), size or (settings.dataset and DATASET_SIZE) or None)

    if settings.write_inputs and devices.rank() == 0:
        _write_inputs(cases, output / "inputs", workers)
    generator = None
    evaluated: dict[str, Any]
    if weights and size:
        generator = weights.build(settings.allow_class).to(device)
        require_size(generator, size)
        evaluated = {"kind": "run", "source": str(weights.path), "settings": trained}
        evaluated |= describe_generator(generator, size)
    elif settings.predictions:
        cases.require_distinct_names()
        fill = Predictions(Path(settings.predictions), cases.images, originals, list(cases.mask_sets))
        cases, evaluated = replace(cases, fill=fill), {"kind": "predictions", "source": settings.predictions}
    elif settings.baseline:
        cases = replace(cases, fill=BASELINES[settings.baseline])
        evaluated = {"kind": "baseline", "source": settings.baseline}
    else:
        return

    protocol = settings.protocol
    scorers = Scorers(protocol.metrics, settings.pretrained)  # type: ignore[arg-type]
    evaluator = Evaluator(cases, scorers, protocol.composited, settings.batch_size, workers)
    if settings.devices * settings.nodes > 1:
        dist.init_process_group("gloo")
    scores = evaluator.run(generator, device, progress=True)
    if dist.is_initialized():
        dist.destroy_process_group()
    if scores:
        evaluated["name"] = settings.name
        print_results(write_results(output, evaluator, scores, protocol.name, protocol.bands, evaluated), output)


def _require_free(output: Path, settings: Evaluate) -> None:
    if RunFolder(output).config.exists():
        raise InpaintlabError(f"{output} is a training run, with results of its own. Choose another output.")
    for folder in (settings.images, settings.masks, settings.predictions):
        if folder and output.is_relative_to(folder):
            raise InpaintlabError(f"The output {output} lies inside {folder}, where its pictures would count as inputs")


def _training_settings(weights: Weights | None) -> Settings | None:
    """Of the run that the weights lie in, if they do."""
    if weights is None:
        return None
    parent = weights.path.parent
    folder = RunFolder(parent.parent if parent.name == "checkpoints" else parent)
    return folder.settings() if folder.config.exists() else None


def _originals(settings: Evaluate, trained: Settings | None) -> Listing:
    if settings.images:
        return photos_in(Path(settings.images))
    dataset = settings.dataset or (trained and trained["dataset"])
    if not dataset or not (settings.dataset or _is_own(dataset)):
        raise InpaintlabError("Name the originals with either images=DIR or dataset=NAME")
    changed = [key for key in differences(trained["dataset"], dataset) if key != "resolution"] if trained else []
    if trained and changed and not {"_target_", "root"} & set(changed):
        raise InpaintlabError(
            f"This run split the dataset with dataset.{changed[0]}={trained['dataset'].get(changed[0])}. "
            "Another split would score it on its own training images."
        )
    return build(dataset, "dataset").val


def _is_own(dataset: Settings) -> bool:
    return dataset["_target_"] in OWN_DATASETS and not any(isinstance(value, dict) for value in dataset.values())


def _cases(settings: Evaluate, images: Listing, size: int | None) -> Cases:
    if settings.masks:
        given = GivenMasks(Partners(list_images(Path(settings.masks)), "mask"), settings.hole)
        return Cases(images, {"given": given}, size, settings.protocol.seed)
    return build_cases(settings.protocol, images, size)


def _write_inputs(cases: Cases, folder: Path, workers: int) -> None:
    cases.require_distinct_names()
    requests = [[index] for index in range(len(cases.images))]
    with closing(load(replace(cases, fill=InputWriter(folder)), requests, workers)) as written:
        for _ in tqdm(written, "writing inputs", len(requests), leave=False, disable=None):
            pass
    print(f"Inputs: {folder}")
