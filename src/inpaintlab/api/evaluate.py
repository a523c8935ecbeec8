"""One rank of one evaluation."""

import logging
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch.distributed as dist

from inpaintlab import progress
from inpaintlab.api import inputs
from inpaintlab.api.evaluate_cases import build_cases, find_originals
from inpaintlab.api.evaluate_output import keep_other_results, require_free, require_same_model
from inpaintlab.api.scoring import log_results
from inpaintlab.config import devices
from inpaintlab.config.builders import build_scorers
from inpaintlab.config.resolve import Settings
from inpaintlab.config.schema import Evaluate, validate
from inpaintlab.data.loading import load
from inpaintlab.evaluation.cases import Cases
from inpaintlab.evaluation.cost import describe_generator
from inpaintlab.evaluation.evaluator import Evaluator
from inpaintlab.evaluation.results import describe_results, write_results
from inpaintlab.evaluation.sources import BASELINES, InputWriter, Predictions
from inpaintlab.images.contents import contents_id
from inpaintlab.images.listing import list_images
from inpaintlab.inference.weights import Weights, read_weights, require_size
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.tracking.evaluation import log_evaluation

log = logging.getLogger(__name__)

DATASET_SIZE = 256


def run(plain: Settings) -> None:
    settings = validate(Evaluate, plain)
    output = Path(plain["output"])
    require_free(output, settings)
    device = devices.own_device(settings)
    workers = devices.loader_workers(settings, device)
    weights = read_weights(settings.checkpoint) if settings.checkpoint else None
    evaluated = _describe(settings, weights)
    if evaluated and not settings.restart:
        require_same_model(RunFolder(output), evaluated)
    trained = RunFolder.around(weights.path) if weights and evaluated["settings"] else None
    size = settings.image_size or (weights and weights.architecture.image_size)
    originals = find_originals(settings, trained)
    if devices.rank() == 0 and (skipped := originals.skipped_note()):
        logging.getLogger(__name__).info(skipped)
    cases = build_cases(settings, originals, trained, size or (settings.dataset and DATASET_SIZE) or None)

    if settings.write_inputs and devices.rank() == 0:
        _write_inputs(cases, output / "inputs", workers)
    generator, trained_on = None, None
    if weights and size:
        generator = weights.build(settings.allow_class).to(device)
        require_size(generator, size)
        with progress.waiting("counting operations", in_logs=False):
            evaluated |= describe_generator(generator, size)
        trained_on = inputs.training_images(RunFolder.around(weights.path), settings.dataset)
    elif settings.predictions:
        cases.require_distinct_names()
        fill = Predictions(Path(settings.predictions), cases, originals)
        cases = replace(cases, fill=fill)
    elif settings.baseline:
        cases = replace(cases, fill=BASELINES[settings.baseline])
    else:
        return

    protocol = settings.protocol
    scorers = build_scorers(protocol.all_metrics, protocol, settings.pretrained)
    evaluator = Evaluator(cases, scorers, protocol.composited, settings.batch_size, workers, protocol.bands)
    if settings.devices * settings.nodes > 1:
        dist.init_process_group("gloo")
    scores = evaluator.run(generator, device, progress=True)
    if dist.is_initialized():
        dist.destroy_process_group()
    if scores:
        evaluated |= {"name": settings.name, "inputs": inputs.scored_inputs(plain) if settings.dataset else None}
        results = describe_results(evaluator, scores, protocol.name, evaluated, trained_on)
        keep_other_results(RunFolder(output), results)
        write_results(output, results, scores)
        log_results(results, output)
        log_evaluation(plain, RunFolder(output), results, trained)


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


def _write_inputs(cases: Cases, folder: Path, workers: int) -> None:
    cases.require_distinct_names()
    requests = [[index] for index in range(len(cases.images))]
    with closing(load(replace(cases, fill=InputWriter(folder)), requests, workers)) as written:
        for _ in progress.bar(written, "writing inputs", len(requests)):
            pass
    log.info(f"Inputs: {folder}")
