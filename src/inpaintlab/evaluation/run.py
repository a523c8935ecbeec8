"""One rank of an evaluation, from its settings to its results."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from inpaintlab import progress
from inpaintlab.config.schema import Evaluate
from inpaintlab.data.training_images import TrainingImages
from inpaintlab.distributed import devices
from inpaintlab.distributed.environment import rank
from inpaintlab.distributed.group import rendezvous
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cost import describe_generator
from inpaintlab.evaluation.evaluator import Evaluator
from inpaintlab.evaluation.functions import Function, build_function, fill_by
from inpaintlab.evaluation.originals import build_cases, find_originals, mask_files
from inpaintlab.evaluation.output import keep_other_results, require_same_model, written_folders
from inpaintlab.evaluation.results import describe_results, log_results, write_results
from inpaintlab.evaluation.scorers import build_scorers
from inpaintlab.evaluation.sources import BASELINES, Predictions
from inpaintlab.evaluation.written_inputs import write_inputs
from inpaintlab.images.contents import contents_id
from inpaintlab.images.listing import list_images
from inpaintlab.images.sizes import size_label
from inpaintlab.inference.weights import Weights, is_graph, read_weights, require_size
from inpaintlab.layers.gpu import explaining_memory
from inpaintlab.runs import inputs
from inpaintlab.runs.claim import require_outside
from inpaintlab.runs.folder import RunFolder
from inpaintlab.storage.records import digest
from inpaintlab.tracking.evaluation import log_evaluation

if TYPE_CHECKING:
    from inpaintlab.inference.onnx_graph import Graph

log = logging.getLogger(__name__)

DATASET_SIZE = 256


def evaluate(settings: Evaluate, function: Function | None = None) -> None:
    """Score this rank's share of the images. The first rank gathers the scores and writes the results.

    `function` is an inpainter that was passed from Python.
    """
    device = devices.own_device(settings)
    with rendezvous(settings, torch.device("cpu")), explaining_memory("Try a smaller image_size, or accelerator=cpu."):
        _evaluate(settings, device, function)


def _evaluate(settings: Evaluate, device: torch.device, function: Function | None) -> None:
    output, workers = RunFolder(settings.folder), devices.loader_workers(settings, device)
    graph = _graph(settings)
    weights = read_weights(settings.checkpoint) if settings.checkpoint and not graph else None
    evaluated = _describe(settings, weights)
    if evaluated and not settings.restart:
        require_same_model(output, evaluated)
    trained = RunFolder.around(weights.path) if weights and evaluated["settings"] else None
    size = settings.image_size or (weights and weights.architecture.image_size) or (graph and graph.size)
    originals = find_originals(settings, trained)
    if rank() == 0 and (skipped := originals.skipped_note()):
        log.info(skipped)
    cases = build_cases(settings, originals, trained, size or (settings.dataset and DATASET_SIZE) or None)
    require_outside(output.path, written_folders(settings), [originals, *mask_files(cases)], "output")

    generator, trained_on, scored, fill = None, None, cases, None
    if weights and size:
        generator = weights.build(settings.allow_class, device)
        require_size(generator, size)
        with progress.waiting("counting operations", in_logs=False):
            evaluated |= describe_generator(generator, size)
        trained_on = inputs.training_images(RunFolder.around(weights.path), settings.dataset)
    elif graph:
        generator, trained_on = graph, TrainingImages.unknown()
    elif settings.inpainter:
        fill = partial(fill_by, function or build_function(settings.inpainter), cases.seed, device)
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
    evaluator = Evaluator(scored, scorers, protocol.composited, settings.batch_size, workers, protocol.bands, fill)
    if scores := evaluator.run(generator, device, progress=True):
        evaluated |= {"name": settings.name, "inputs": inputs.scored_inputs(settings)}
        if fill:  # A function is known by what it has painted.
            evaluated["files"] = digest([score.fill_id for score in scores])
        results = describe_results(evaluator, scores, protocol.name, evaluated, trained_on)
        keep_other_results(output, results)
        write_results(output.path, results, scores)
        log_results(results, output.path)
        log_evaluation(settings, results, trained)


def _graph(settings: Evaluate) -> "Graph | None":
    """Open `checkpoint` if it is an exported graph."""
    if not is_graph(settings.checkpoint):
        return None
    from inpaintlab.inference.onnx_graph import read_graph

    graph = read_graph(Path(str(settings.checkpoint)))
    if not settings.protocol.composited:
        raise InpaintlabError("A graph pastes the known pixels back, so protocol.composited=false has nothing to score")
    if settings.image_size not in (None, graph.size) and not graph.takes_any_size:
        raise InpaintlabError(f"{settings.checkpoint} was exported for image_size={size_label(graph.size)} only")
    return graph


def _describe(settings: Evaluate, weights: Weights | None) -> dict[str, Any]:
    """Say what is scored, for results.json. It is empty if only the inputs are written."""
    if weights:
        model = inputs.model_of(weights)
        described = {"kind": "run", "source": model.source, "weights": model.digest, "step": model.step}
        run = model.run.model_dump() if model.run else None
        return described | {"settings": run and run.pop("settings"), "identity": run}
    if settings.checkpoint:
        return {"kind": "graph", "source": settings.checkpoint, "files": digest(Path(settings.checkpoint).read_bytes())}
    if settings.inpainter:
        return {"kind": "function", "source": settings.source}
    if settings.predictions:
        files = contents_id(list_images(Path(settings.predictions)), thorough=True)
        return {"kind": "predictions", "source": settings.predictions, "files": files}
    return {"kind": "baseline", "source": settings.baseline} if settings.baseline else {}
