"""Turning a generator into an ONNX graph, and checking that graph in ONNX Runtime."""

import logging
import warnings
from typing import NamedTuple

import numpy as np
import onnx
import torch
import torch.fx.config
import torch.nn.functional as F
from onnxscript import optimizer
from torch import Tensor, nn

from inpaintlab.contracts import composite, hide
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.sizes import Size, sides, size_label
from inpaintlab.inference.noise import FixedNoise
from inpaintlab.inference.onnx_graph import Graph
from inpaintlab.masks import FreeForm
from inpaintlab.outputs import read_generated
from inpaintlab.randomness import seeded
from inpaintlab.storage.records import FORMAT_VERSION

TOLERANCE = 1.0  # grey levels
METADATA = {
    "format_version": str(FORMAT_VERSION),
    "image": "float32 RGB in [0, 1], (batch, 3, height, width); pixels in the hole are ignored",
    "mask": "float32, (batch, 1, height, width); 1 is the hole and 0 is known, split at 0.5",
    "output": "float32 RGB in [0, 1]; known pixels are the image's own",
}


class Complete(nn.Module):
    """Masking, the generator and compositing."""

    def __init__(self, generator: nn.Module) -> None:
        super().__init__()
        self.generator = generator
        self.noise = FixedNoise()

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        mask = (mask > 0.5).float()
        with self.noise:
            output = self.generator(hide(image, mask), mask)
        return composite(read_generated(output, image).stages[-1].clamp(0, 1), image, mask)


def _inputs(size: Size, batch: int, seed: int) -> tuple[Tensor, Tensor]:
    """Smooth pictures. The first hole covers whole attention windows; the others are free-form."""
    rng, (height, width) = np.random.default_rng(seed), sides(size)
    image = F.interpolate(torch.from_numpy(rng.random((batch, 3, 8, 8), np.float32)), (height, width), mode="bilinear")
    sampler = FreeForm(half_rectangles=(0, 5), full_rectangles=(0, 0), strokes=(0, 9), ratio=(0, 0.9))
    mask = torch.from_numpy(np.stack([sampler(height, width, rng) for _ in range(batch)]))[:, None].float()
    mask[0, :, : 3 * height // 4, : 3 * width // 4] = 1
    return image, mask


def _with_fixed_noise(generator: nn.Module, size: Size, seed: int) -> Complete:
    model, inputs = Complete(generator).eval(), _inputs(size, batch=1, seed=0)
    with torch.no_grad(), seeded([seed]):
        if not torch.allclose(model(*inputs), model(*inputs), atol=1e-5, equal_nan=True):
            raise InpaintlabError(
                "This generator draws noise that a graph cannot hold. Draw it with torch.randn, torch.rand, "
                "their _like forms, normal_ or uniform_."
            )
    return model


class Exported(NamedTuple):
    content: bytes
    difference: float  # The largest from PyTorch, in grey levels.
    holds_noise: bool


def export(generator: nn.Module, size: Size, seed: int = 0) -> Exported:
    model = _with_fixed_noise(generator, size, seed)
    batch = {0: torch.export.Dim("batch")}
    for name in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
    torch.fx.config.do_not_emit_stack_traces = True  # They take time, and are deleted below.
    with warnings.catch_warnings(action="ignore"):
        try:
            program = torch.onnx.export(
                model,
                _inputs(size, batch=2, seed=0),
                input_names=["image", "mask"],
                output_names=["output"],
                dynamic_shapes=(batch, batch),
                optimize=False,  # Its rewrite rules take as long as the export, and ONNX Runtime has its own.
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise InpaintlabError(f"This generator cannot be exported: {error.__cause__ or error}") from error
    assert program is not None
    optimizer.fold_constants(program.model)
    optimizer.remove_unused_nodes(program.model)
    graph = program.model_proto
    if not graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param:
        raise InpaintlabError("This generator fixes the batch size, as len(x) does. Write x.shape[0] to export it.")
    for node in graph.graph.node:  # They hold stack traces, with this machine's paths.
        del node.metadata_props[:]
    onnx.helper.set_model_props(graph, METADATA | {"image_size": size_label(size)})
    content = graph.SerializeToString()

    runtime, checks = Graph(content), (_inputs(size, batch=1, seed=1), _inputs(size, batch=3, seed=2))
    with torch.no_grad():
        difference = 255 * float(torch.cat([runtime(*inputs) - model(*inputs) for inputs in checks]).abs().max())
    if not difference <= TOLERANCE:
        raise InpaintlabError(
            f"ONNX Runtime differs from PyTorch by {difference:.2f} grey levels, so nothing was written"
        )
    return Exported(content, difference, bool(model.noise.recorded))
