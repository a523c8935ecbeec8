"""One rank of an evaluation, from its settings to its results."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from inpaintlab import progress
from inpaintlab.config.schema import Evaluate
from inpaintlab.distributed import devices
from inpaintlab.distributed.environment import rank
from inpaintlab.distributed.group import rendezvous
from inpaintlab.evaluation.cost import describe_generator
from inpaintlab.evaluation.evaluator import Evaluator
from inpaintlab.evaluation.originals import build_cases, find_originals, mask_files
from inpaintlab.evaluation.output import keep_other_results, require_same_model, written_folders
from inpaintlab.evaluation.results import describe_results, log_results, write_results
from inpaintlab.evaluation.scorers import build_scorers
from inpaintlab.evaluation.sources import BASELINES, Predictions
from inpaintlab.evaluation.written_inputs import write_inputs
from inpaintlab.images.contents import contents_id
from inpaintlab.images.listing import list_images
from inpaintlab.inference.weights import Weights, read_weights, require_size
from inpaintlab.layers.gpu import explaining_memory
from inpaintlab.runs import inputs
from inpaintlab.runs.claim import require_outside
from inpaintlab.runs.folder import RunFolder
from inpaintlab.tracking.evaluation import log_evaluation

log = logging.getLogger(__name__)

DATASET_SIZE = 256


def evaluate(settings: Evaluate) -> None:
    """Score this rank's share of the images. The first rank gathers the scores and writes the results."""
    device = devices.own_device(settings)
    with rendezvous(settings, torch.device("cpu")), explaining_memory("Try a smaller image_size, or accelerator=cpu."):
        _evaluate(settings, device)


def _evaluate(settings: Evaluate, device: torch.device) -> None:
    output, workers = RunFolder(settings.folder), devices.loader_workers(settings, device)
    weights = read_weights(settings.checkpoint) if settings.checkpoint else None
    evaluated = _describe(settings, weights)
    if evaluated and not settings.restart:
        require_same_model(output, evaluated)
    trained = RunFolder.around(weights.path) if weights and evaluated["settings"] else None
    size = settings.image_size or (weights and weights.architecture.image_size)
    originals = find_originals(settings, trained)
    if rank() == 0 and (skipped := originals.skipped_note()):
        log.info(skipped)
    cases = build_cases(settings, originals, trained, size or (settings.dataset and DATASET_SIZE) or None)
    require_outside(output.path, written_folders(settings), [originals, *mask_files(cases)], "output")

    generator, trained_on, scored = None, None, cases
    if weights and size:
        generator = weights.build(settings.allow_class, device)
        require_size(generator, size)
        with progress.waiting("counting operations", in_logs=False):
            evaluated |= describe_generator(generator, size)
        trained_on = inputs.training_images(RunFolder.around(weights.path), settings.dataset)
    elif settings.predictions:
        cases.require_distinct_names()
        scored = replace(cases, fill=Predictions(Path(settings.predictions), cases, originals))
    elif settings.baseline:
        scored = replace(cases, fill=BASELINES[settings.baseline])
    if settings.write_inputs and rank() == 0:
        write_inputs(cases, output.path / "inputs", workers)
    if not settings.source:
        return

    protocol = settings.protocol
    scorers = build_scorers(protocol.all_metrics, protocol, settings.pretrained)
    evaluator = Evaluator(scored, scorers, protocol.composited, settings.batch_size, workers, protocol.bands)
    if scores := evaluator.run(generator, device, progress=True):
        evaluated |= {"name": settings.name, "inputs": inputs.scored_inputs(settings)}
        results = describe_results(evaluator, scores, protocol.name, evaluated, trained_on)
        keep_other_results(output, results)
        write_results(output.path, results, scores)
        log_results(results, output.path)
        log_evaluation(settings, results, trained)


def _describe(settings: Evaluate, weights: Weights | None) -> dict[str, Any]:
    """Say what is scored, for results.json. It is empty if only the inputs are written."""
    if weights:
        model = inputs.model_of(weights)
        described = {"kind": "run", "source": model.source, "weights": model.digest, "step": model.step}
        run = model.run.model_dump() if model.run else None
        return described | {"settings": run and run.pop("settings"), "identity": run}
    if settings.predictions:
        files = contents_id(list_images(Path(settings.predictions)), thorough=True)
        return {"kind": "predictions", "source": settings.predictions, "files": files}
    return {"kind": "baseline", "source": settings.baseline} if settings.baseline else {}
