"""An exported graph as a generator, run by ONNX Runtime on the CPU."""

from pathlib import Path

import onnxruntime
import torch
from torch import Tensor, nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.sizes import Size
from inpaintlab.inference.weights import MAX_IMAGE_SIZE
from inpaintlab.storage.records import require_known_format


def session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Encoding needs the cores between runs.
    return options


class Graph(nn.Module):
    """`(image, mask) -> filled image`. Its attributes are those of the generator that was exported.

    Attributes:
        size: The size of its images or, if it takes any, the size at which it was trained.
    """

    size: Size

    def __init__(self, content: bytes) -> None:
        super().__init__()
        self.session = onnxruntime.InferenceSession(content, session_options(), ["CPUExecutionProvider"])
        self.metadata = self.session.get_modelmeta().custom_metadata_map
        self.takes_any_size = self.metadata.get("image_size") == "any"
        self.takes_fine_detail = self.metadata.get("takes_fine_detail") != "False"
        self.largest_scale = float(self.metadata["largest_scale"]) if self.takes_any_size else 1
        self.size_multiple = max(1, int(self.metadata["size_multiple"])) if self.takes_any_size else 1

    def forward(self, image: Tensor, mask: Tensor) -> Tensor:
        inputs = {"image": image.contiguous().numpy(force=True), "mask": mask.contiguous().numpy(force=True)}
        return torch.from_numpy(self.session.run(["output"], inputs)[0]).to(image.device)


def read_graph(path: Path) -> Graph:
    if not path.exists():
        raise InpaintlabError(f"{path} does not exist")
    try:
        graph = Graph(path.read_bytes())
    except Exception as error:  # ONNX Runtime's share no base class.
        raise InpaintlabError(f"{path} is damaged or truncated, or is no ONNX graph: {error}") from error
    version = graph.metadata.get("format_version")
    shapes = {each.name: each.shape for each in graph.session.get_inputs()}
    if version is None or list(shapes) != ["image", "mask"]:
        raise InpaintlabError(f"{path} was not written by `inpaintlab export`, so what its inputs mean is unknown")
    require_known_format(version, path)
    size = shapes["image"][2:]
    if graph.takes_any_size:
        size = [int(side) for side in graph.metadata.get("training_size", "").split(",") if side.isdecimal()]
    if len(size) != 2 or not all(isinstance(side, int) and 0 < side <= MAX_IMAGE_SIZE for side in size):
        raise InpaintlabError(f"{path} is damaged: its image size is not between 1 and {MAX_IMAGE_SIZE}")
    graph.size = size[0] if size[0] == size[1] else size
    return graph
