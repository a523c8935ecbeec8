"""Turning a generator into an ONNX graph, and checking that graph in ONNX Runtime."""

import logging
import warnings
from typing import Any, NamedTuple

import onnx
import torch
import torch.fx.config
from onnxscript import optimizer
from torch import nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.sizes import Size, sides, size_label
from inpaintlab.inference.complete import Complete, sample_inputs
from inpaintlab.inference.onnx_graph import Graph
from inpaintlab.storage.records import FORMAT_VERSION

METADATA = {
    "format_version": str(FORMAT_VERSION),
    "image": "float32 RGB in [0, 1], (batch, 3, height, width); pixels in the hole are ignored",
    "mask": "float32, (batch, 1, height, width); 1 is the hole and 0 is known, split at 0.5",
    "output": "float32 RGB in [0, 1]; known pixels are the image's own",
}


class Exported(NamedTuple):
    content: bytes
    difference: float  # The largest from PyTorch, in grey levels.
    holds_noise: bool


def export(generator: nn.Module, size: Size, seed: int = 0, takes_any_size: bool = False) -> Exported:
    """Export a generator for images of `size`, or trace it at that size for images of any."""
    model = Complete(generator, size, takes_any_size, seed)
    axes: dict[int, Any] = {0: torch.export.Dim("batch")}
    axes |= {2: "height", 3: "width"} if takes_any_size else {}
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    torch.fx.config.do_not_emit_stack_traces = True  # They take time, and are deleted below.
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                model,
                sample_inputs(size, batch=2, seed=0),
                input_names=["image", "mask"],
                output_names=["output"],
                dynamic_shapes=(axes, axes),
                optimize=False,  # Its rewrite rules take as long as the export, and ONNX Runtime has its own.
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise model.refusal(error.__cause__ or error) from error
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    graph = program.model_proto
    if not graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise InpaintlabError("This generator fixes the batch size, as len(x) does. Write x.shape[0] to export it.")
    for node in graph.graph.node:  # They hold stack traces, with this machine's paths.
        del node.metadata_props[:]
    facts = {"image_size": size_label(size), "takes_fine_detail": str(getattr(generator, "takes_fine_detail", True))}
    if takes_any_size:
        facts |= {"image_size": "any", "training_size": ",".join(map(str, sides(size)))}
        facts |= {name: str(getattr(generator, name, 1)) for name in ("size_multiple", "largest_scale")}
    onnx.helper.set_model_props(graph, facts | METADATA)
    content = graph.SerializeToString()
    return Exported(content, model.difference_from(Graph(content), "ONNX Runtime"), bool(model.noise.recorded))
