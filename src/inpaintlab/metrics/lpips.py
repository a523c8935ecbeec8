"""LPIPS (Zhang et al., 2018), with the linear heads that ship inside torchmetrics."""

from collections.abc import Iterator
from importlib.metadata import distribution
from pathlib import Path

import torch
from torch import Tensor, nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.features.classifiers import LayerFeatures
from inpaintlab.features.pretrained import Files
from inpaintlab.layers.layout import to_tokens
from inpaintlab.metrics.tiles import tiles
from inpaintlab.progress import bar
from inpaintlab.storage.state_dicts import read_state_dict

VGG_MARGIN = 96  # pixels: what relu5_3 sees beyond its own 16
BACKBONES = {
    "vgg16": ("vgg", ("relu1_2", "relu2_2", "relu3_3", "relu4_3", "relu5_3"), 16),
    "alexnet": ("alex", ("relu1", "relu2", "relu3", "relu4", "relu5"), 31),
}


class LPIPS(nn.Module):
    def __init__(self, backbone: str, files: Files) -> None:
        super().__init__()
        short_name, layers, self.smallest_image = BACKBONES[backbone]
        self.features = LayerFeatures(backbone, layers, files)
        self.is_tiled = backbone == "vgg16"  # AlexNet's maps are small.
        path = distribution("torchmetrics").locate_file(f"torchmetrics/functional/image/lpips_models/{short_name}.pth")
        heads = read_state_dict(Path(str(path)))
        self.heads = nn.ParameterList(heads[f"lin{index}.model.1.weight"] for index in range(len(layers)))
        self.requires_grad_(False)

    @torch.no_grad()
    def forward(self, output: Tensor, target: Tensor) -> Tensor:
        if min(output.shape[2:]) < self.smallest_image:
            raise InpaintlabError(f"This LPIPS needs images of at least {self.smallest_image} pixels a side")
        if not self.is_tiled:
            return torch.stack([distances.mean((1, 2)) for distances in self._distances(output, target)]).sum(0)
        total, (height, width) = output.new_zeros(len(output)), output.shape[2:]
        # Most of a large photo is far from any hole.
        changed = [tile for tile in tiles(output, VGG_MARGIN) if not torch.equal(tile.cut(output), tile.cut(target))]
        for tile in bar(changed, "LPIPS", unit="tile") if len(changed) > 1 else changed:
            both = tile.cut(output), tile.cut(target)
            for level, distances in enumerate(self._distances(*both)):
                total += tile.trim(distances, 2**level).sum((1, 2)) / ((height >> level) * (width >> level))
        return total

    def _distances(self, output: Tensor, target: Tensor) -> Iterator[Tensor]:
        """For each layer, at each position."""
        for head, *both in zip(self.heads, self.features(output).values(), self.features(target).values()):
            first, second = (maps.div_(torch.linalg.vector_norm(maps, dim=1, keepdim=True) + 1e-10) for maps in both)
            yield to_tokens(first.sub_(second).square_()) @ head.flatten()
