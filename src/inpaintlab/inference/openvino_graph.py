"""An exported graph as a generator, run by OpenVINO on the CPU."""

import sys
from types import ModuleType
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.sizes import sides
from inpaintlab.progress import waiting

if TYPE_CHECKING:
    from inpaintlab.inference.onnx_graph import Graph


def _import_openvino() -> ModuleType:
    # Importing OpenVINO reports to Google Analytics, unless this package of its seems to be missing.
    is_hidden = sys.modules.setdefault("openvino_telemetry", None) is None  # type: ignore[arg-type]
    try:
        import openvino
    except ImportError as error:
        raise InpaintlabError("The runtime openvino needs an extra: pip install 'inpaintlab[openvino]'") from error
    finally:
        if is_hidden:
            del sys.modules["openvino_telemetry"]
    return openvino


class OpenVINOGraph(nn.Module):
    def __init__(self, content: bytes, graph: "Graph") -> None:
        super().__init__()
        for name in ("takes_fine_detail", "largest_scale", "size_multiple"):
            setattr(self, name, getattr(graph, name))
        size = (-1, -1) if graph.takes_any_size else sides(graph.size)
        # Its own choice, bf16 where the CPU has it, would round NDMAL's sampling positions to whole pixels.
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": torch.get_num_threads()}
        options["ENABLE_CPU_PINNING"] = False  # Two jobs would be pinned to the same cores.
        with waiting("compiling the graph"):
            core = _import_openvino().Core()
            try:
                model = core.read_model(content)
                model.reshape({"image": [1, 3, *size], "mask": [1, 1, *size]})
                self.compiled = core.compile_model(model, "CPU", options)
            except Exception as error:  # OpenVINO's share no base class.
                raise InpaintlabError(f"OpenVINO cannot run this graph: {error}") from error

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        pairs = zip(image.contiguous().numpy()[:, None], mask.contiguous().numpy()[:, None])
        return torch.cat([torch.from_numpy(self.compiled(pair)["output"]) for pair in pairs])
