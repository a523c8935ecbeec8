"""Turning a generator into the TorchScript file that IOPaint's LaMa loader runs."""

import io
import warnings
from typing import Any

import torch
from torch import nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.sizes import Size
from inpaintlab.inference.complete import Complete, sample_inputs
from inpaintlab.inference.onnx_export import Exported

MARK = "written-by-inpaintlab"  # The name of an empty member, by which the file is known for ours.
IS_SUPPORTED = hasattr(torch.jit, "trace")


def export_torchscript(generator: nn.Module, size: Size) -> Exported:
    """Trace the generator at `size`, for images of any size and on any device."""
    if not IS_SUPPORTED:
        raise InpaintlabError(
            f"torch {torch.__version__} can no longer write TorchScript. Export with an earlier torch, such as 2.14, "
            "or write an .onnx file."
        )
    model = Complete(generator, size, takes_any_size=True, seed=0)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():  # torch calls TorchScript deprecated.
        try:
            traced = torch.jit.trace(model, sample_inputs(size, batch=2, seed=0), check_trace=False)
            _follow_the_images_device(traced.graph)
            torch.jit.save(traced, content := io.BytesIO(), {MARK: ""})
        except (RuntimeError, AttributeError) as error:
            raise model.refusal(str(error).strip().splitlines()[0]) from error
        difference = model.difference_from(torch.jit.load(io.BytesIO(content.getvalue())), "TorchScript")
    return Exported(content.getvalue(), difference, holds_noise=False)


def _follow_the_images_device(graph: Any) -> None:
    """A trace keeps the CPU wherever the code named a device, and would then fail on a GPU."""
    torch._C._jit_pass_inline(graph)
    device = graph.create("prim::device", [list(graph.inputs())[1]])
    graph.prependNode(device).output().setType(torch._C.DeviceObjType.get())
    for node in graph.findAllNodes("prim::Constant"):
        if node.output().type().kind() == "DeviceObjType":
            node.output().replaceAllUsesWith(device.output())
