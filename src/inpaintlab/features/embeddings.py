"""Networks that turn an image into one vector, for the metrics that compare two sets of images."""

import io
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.features.pretrained import Files, ImageNetInput, weights_file
from inpaintlab.storage.state_dicts import read_state_dict


class Inception(nn.Module):
    """torch-fidelity's Inception-2015-12-05, pooled to 2,048 features."""

    title = "inception"

    def __init__(self, files: Files) -> None:
        from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

        super().__init__()
        path = weights_file("inception", files)
        # torch-fidelity unpickles whatever it is given, so it only gets tensors that we read safely.
        tensors = io.BytesIO()
        torch.save(read_state_dict(path), tensors)
        tensors.seek(0)
        try:
            self.network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], tensors)
        except RuntimeError as error:
            raise InpaintlabError(f"{path} does not hold torch-fidelity's Inception weights") from error

    def forward(self, image: Tensor) -> Tensor:
        return self.network((image * 255).round().byte())[0]


class DINOv2(nn.Module):
    """The class token of a 224×224 bicubic resize. `pretrained.dinov2` may name a folder of another size."""

    def __init__(self, files: Files) -> None:
        from transformers import Dinov2Model
        from transformers.utils import logging

        super().__init__()
        logging.disable_progress_bar()
        path = weights_file("dinov2", files)
        folder: Path = path if path.is_dir() else path.parent
        try:
            self.network, report = Dinov2Model.from_pretrained(folder, output_loading_info=True)
        except (OSError, ValueError, RuntimeError) as error:
            raise InpaintlabError(f"{folder} does not hold a DINOv2 model: {error}") from error
        if report["missing_keys"]:
            raise InpaintlabError(f"{folder} lacks some of DINOv2's weights")
        width = self.network.config.hidden_size
        size = {384: "small", 768: "base", 1024: "large", 1536: "giant"}.get(width, width)
        self.title = f"dinov2_{size}"
        self.normalise = ImageNetInput()
        self.requires_grad_(False).eval()

    def forward(self, image: Tensor) -> Tensor:
        resized = F.interpolate(image, size=(224, 224), mode="bicubic", antialias=True).clamp(0, 1)
        return self.network(pixel_values=self.normalise(resized)).pooler_output
