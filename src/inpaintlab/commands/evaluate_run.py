"""One rank of one evaluation."""

from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch.distributed as dist
from tqdm import tqdm

from inpaintlab.commands import devices, inputs
from inpaintlab.commands.builders import build
from inpaintlab.commands.config import Settings
from inpaintlab.commands.scoring import inverted_masks, mask_sets, print_results
from inpaintlab.config.schema import Evaluate, validate
from inpaintlab.config.settings import MASK_FOLDERS
from inpaintlab.data.loading import load
from inpaintlab.data.recorded import RecordedSplit
from inpaintlab.data.splits import photos_in
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Cases, GivenMasks
from inpaintlab.evaluation.cost import describe_generator
from inpaintlab.evaluation.evaluator import Evaluator
from inpaintlab.evaluation.results import describe_results, write_results
from inpaintlab.evaluation.scorers import Scorers
from inpaintlab.evaluation.sources import BASELINES, InputWriter, Predictions
from inpaintlab.images.contents import contents_id, file_digests
from inpaintlab.images.listing import Listing, list_images
from inpaintlab.images.pairing import Partners
from inpaintlab.inference.weights import Weights, read_weights, require_size
from inpaintlab.masks import Sampler
from inpaintlab.storage.records import DamagedRecord, differences, read_record
from inpaintlab.storage.run_folder import RESULT_FILES, RunFolder

DATASET_SIZE = 256


def run(plain: Settings) -> None:
    settings = validate(Evaluate, plain)
    output = Path(plain["output"])
    _require_free(output, settings)
    device = devices.own_device(settings)
    workers = devices.loader_workers(settings, device)
    weights = read_weights(settings.checkpoint) if settings.checkpoint else None
    evaluated = _describe(settings, weights)
    if evaluated and not settings.restart:
        _require_same_model(RunFolder(output), evaluated)
    trained = RunFolder.around(weights.path) if weights and evaluated["settings"] else None
    size = settings.image_size or (weights and weights.architecture.image_size)
    originals = _originals(settings, trained)
    cases = _cases(settings, originals, trained, size or (settings.dataset and DATASET_SIZE) or None)

    if settings.write_inputs and devices.rank() == 0:
        _write_inputs(cases, output / "inputs", workers)
    generator, trained_on = None, None
    if weights and size:
        generator = weights.build(settings.allow_class).to(device)
        require_size(generator, size)
        evaluated |= describe_generator(generator, size)
        trained_on = inputs.training_images(RunFolder.around(weights.path), settings.dataset)
    elif settings.predictions:
        cases.require_distinct_names()
        fill = Predictions(Path(settings.predictions), cases.images, originals, list(cases.mask_sets))
        cases = replace(cases, fill=fill)
    elif settings.baseline:
        cases = replace(cases, fill=BASELINES[settings.baseline])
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
        evaluated |= {"name": settings.name, "inputs": inputs.test_inputs(plain) if settings.dataset else None}
        results = describe_results(evaluator, scores, protocol.name, protocol.bands, evaluated, trained_on)
        _keep_other_results(RunFolder(output), results)
        write_results(output, results, scores)
        print_results(results, output)


def _describe(settings: Evaluate, weights: Weights | None) -> dict[str, Any]:
    """What is scored. Empty if only the inputs are written."""
    if weights:
        model = inputs.model_of(weights)
        described = {"kind": "run", "source": model.source, "weights": model.digest, "step": model.step}
        run = model.run.model_dump() if model.run else None
        return described | {"settings": run and run.pop("settings"), "identity": run}
    if settings.predictions:
        files = contents_id(list_images(Path(settings.predictions)), thorough=True)
        return {"kind": "predictions", "source": settings.predictions, "files": files}
    return {"kind": "baseline", "source": settings.baseline} if settings.baseline else {}


def _earlier(output: RunFolder) -> dict[str, Any] | None:
    try:
        return read_record(output.results)
    except DamagedRecord:
        return None


def _model(evaluated: dict[str, Any]) -> str:
    return evaluated.get("weights") or evaluated.get("files") or evaluated.get("source", "a training run")


def _require_same_model(output: RunFolder, evaluated: dict[str, Any]) -> None:
    """Or the same source, which has been trained further or written again."""
    earlier = (_earlier(output) or {}).get("evaluated")
    if earlier and _model(earlier) != _model(evaluated) and earlier.get("source") != evaluated["source"]:
        raise InpaintlabError(
            f"{output.path} holds the results of another model, {earlier.get('source', 'a training run')}. "
            "Choose another output, or add restart=true to set them aside."
        )


def _keep_other_results(output: RunFolder, results: dict[str, Any]) -> None:
    """Only a repeat of the same test is written over."""

    def test(of: dict[str, Any]) -> list[Any]:
        bands = {name: list(group["bands"]) for name, group in of["mask_sets"].items()}
        return [_model(of["evaluated"]), of["protocol_id"], list(of["metrics"]), bands]

    if (earlier := _earlier(output)) and test(earlier) != test(results):
        print(f"The earlier results are set aside in {output.set_aside(RESULT_FILES)}")


def _require_free(output: Path, settings: Evaluate) -> None:
    if RunFolder(output).config.exists():
        raise InpaintlabError(f"{output} is a training run, with results of its own. Choose another output.")
    for folder in (settings.images, settings.masks, settings.predictions):
        if folder and output.is_relative_to(folder):
            raise InpaintlabError(f"The output {output} lies inside {folder}, where its pictures would count as inputs")


def _originals(settings: Evaluate, trained: RunFolder | None) -> Listing:
    if settings.images:
        return photos_in(Path(settings.images))
    own = trained.settings()["dataset"] if trained else {}
    dataset = settings.dataset or own
    if not dataset or not (settings.dataset or inputs.is_own_dataset(dataset)):
        raise InpaintlabError("Name the originals with either images=DIR or dataset=NAME")
    changed = [key for key in differences(own, dataset) if key != "resolution"] if trained else []
    if changed and not {"_target_", "root"} & set(changed):
        raise InpaintlabError(
            f"This run split the dataset with dataset.{changed[0]}={own.get(changed[0])}. "
            "Another split would score it on its own training images."
        )
    if trained and set(differences(own, dataset)) <= {"root", "val_list"}:
        if (recorded := _recorded_validation(RecordedSplit(trained.path), dataset)) is not None:
            return recorded
        if not settings.dataset:
            raise InpaintlabError(
                f"{own.get('root', 'The dataset')} no longer holds all the validation images of {trained.path}. "
                "Name the originals with images=DIR, or with dataset=NAME and dataset.root=DIR."
            )
    return build(dataset, "dataset").val


def _recorded_validation(recorded: RecordedSplit, dataset: Settings) -> Listing | None:
    """Today's rules may split the same folder in another way, so what they give is only the first place to look."""
    folders = [inputs.root_of(dataset)]
    with suppress(InpaintlabError):
        images = build(dataset, "dataset").val
        file_digests(images, thorough=True)
        if recorded.holds("val", images):
            return images
        folders.insert(0, images.folder)
    earlier = Path(recorded.record["val"].get("folder", "/"))
    if folders[-1] and earlier.is_relative_to(folders[-1]):
        folders.insert(0, earlier)
    return recorded.find_validation([folder for folder in folders if folder])


def _cases(settings: Evaluate, originals: Listing, trained: RunFolder | None, size: int | None) -> Cases:
    protocol, sets = settings.protocol, dict[str, Sampler]()
    if settings.masks:
        sets["given"] = GivenMasks(Partners(list_images(Path(settings.masks)), "mask"), settings.hole)
    else:
        if protocol.own_masks == "of the run" and trained and not (settings.images or settings.dataset):
            own = trained.settings()["protocol"].get("own_masks")
            if own and own["_target_"] in MASK_FOLDERS and not any(isinstance(value, dict) for value in own.values()):
                protocol = protocol.model_copy(update={"own_masks": own})
        sets = mask_sets(protocol, originals)
    cases = Cases(originals.sample(settings.max_images), sets, size, protocol.seed)
    key = "hole=white or hole=black" if settings.masks else "`hole` in the protocol's mask file"
    if not settings.allow_large_holes and (problems := inverted_masks(sets.values(), key)):
        raise InpaintlabError(problems[0])
    return cases.keeping_every_hole(settings.image_size)


def _write_inputs(cases: Cases, folder: Path, workers: int) -> None:
    cases.require_distinct_names()
    requests = [[index] for index in range(len(cases.images))]
    with closing(load(replace(cases, fill=InputWriter(folder)), requests, workers)) as written:
        for _ in tqdm(written, "writing inputs", len(requests), leave=False, disable=None):
            pass
    print(f"Inputs: {folder}")
