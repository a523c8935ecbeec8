"""The stem and the stages of ResNets, by name."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from inpaintlab.features.pretrained import Files, ImageNetInput, layers_up_to, load_part, weights_file

# Each with its weights. The dilated ones stay at an eighth of the image's size from `layer2` on.
RESNETS = {
    "resnet18": "resnet18",
    "resnet50": "resnet50",
    "resnet50_dilated": "resnet50",
    "resnet50_ade20k": "resnet50_ade20k",
}
LAYERS = ["stem", "layer1", "layer2", "layer3", "layer4"]


def _resnet(name: str) -> nn.Module:
    from torchvision.models import resnet18, resnet50

    if name == "resnet18":
        return resnet18()
    network = resnet50(replace_stride_with_dilation=[False, *[name != "resnet50"] * 2])
    if name == "resnet50_ade20k":  # Its stem has three 3×3 convolutions and ends in 128 channels.
        for number, (inputs, outputs, stride) in enumerate([(3, 64, 2), (64, 64, 1), (64, 128, 1)], start=1):
            network.add_module(f"conv{number}", nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False))
            network.add_module(f"bn{number}", nn.BatchNorm2d(outputs))
        first = network.layer1[0]
        first.conv1, first.downsample[0] = nn.Conv2d(128, 64, 1, bias=False), nn.Conv2d(128, 256, 1, bias=False)
    return network


def _fold_normalisation(network: nn.Module) -> None:
    """Each batch normalisation goes into the convolution before it, which spares a pass over the map."""
    for module in list(network.modules()):
        for name, norm in list(module.named_children()):
            if isinstance(norm, nn.BatchNorm2d):
                before = "0" if name == "1" else name.replace("bn", "conv")
                module.add_module(before, fuse_conv_bn_eval(module.get_submodule(before), norm))  # type: ignore[type-var]
                module.add_module(name, nn.Identity())


class ResNetFeatures(nn.Module):
    """`image -> {layer name: features}`. Stages past the last wanted one are not built."""

    def __init__(self, name: str, layers: Collection[str], files: Files) -> None:
        super().__init__()
        self.wanted, stages = set(layers), layers_up_to(layers, LAYERS, name)[1:]
        with torch.device("meta"):
            whole = _resnet(name)
        kept = {key: part for key, part in whole.named_children() if key.startswith(("conv", "bn", *stages))}
        load_part(network := nn.ModuleDict(kept), weights_file(RESNETS[name], files), name)
        _fold_normalisation(network)
        self.normalise = ImageNetInput()
        self.stem = nn.ModuleList(part for key, part in network.items() if key.startswith("conv"))
        self.stages = nn.ModuleDict({key: network[key] for key in stages})
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        x = self.normalise(image)
        for convolution in self.stem:
            x = convolution(x).relu_()
        found, x = {"stem": x}, F.max_pool2d(x, 3, 2, 1)
        for name, stage in self.stages.items():
            x = found[name] = stage(x)
        return {name: features for name, features in found.items() if name in self.wanted}
