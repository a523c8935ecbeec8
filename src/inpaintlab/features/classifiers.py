"""The convolutional layers of VGG and AlexNet, by name."""

from collections.abc import Collection

import torch
from torch import Tensor, nn

from inpaintlab.features.pretrained import Files, ImageNetInput, layers_up_to, load_part, weights_file
from inpaintlab.layers.convolution import Conv

VGG_DEPTHS = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
CLASSIFIERS = (*VGG_DEPTHS, "alexnet")


def _vgg(name: str) -> dict[str, nn.Module]:
    layers: dict[str, nn.Module] = {}
    inputs = 3
    for block, (width, depth) in enumerate(zip((64, 128, 256, 512, 512), VGG_DEPTHS[name]), start=1):
        for index in range(1, depth + 1):
            layers[f"conv{block}_{index}"] = Conv(inputs, width, 3, padding=1)
            layers[f"relu{block}_{index}"] = nn.ReLU()
            inputs = width
        layers[f"pool{block}"] = nn.MaxPool2d(2)
    return layers


def _alexnet() -> dict[str, nn.Module]:
    from torchvision.models import alexnet

    names = "conv1 relu1 pool1 conv2 relu2 pool2 conv3 relu3 conv4 relu4 conv5 relu5"
    return dict(zip(names.split(), alexnet().features))


class LayerFeatures(nn.Module):
    """`image -> {layer name: features}`. Layers past the last wanted one are not built."""

    def __init__(self, name: str, layers: Collection[str], files: Files) -> None:
        super().__init__()
        with torch.device("meta"):
            known = _alexnet() if name == "alexnet" else _vgg(name)
        self.wanted, self.names = set(layers), layers_up_to(layers, list(known), name)
        for before, layer in zip(self.names, self.names[1:]):
            if isinstance(known[layer], nn.ReLU):
                known[layer] = nn.ReLU(inplace=before not in self.wanted)
        self.normalise = ImageNetInput()
        self.features = nn.Sequential(*(known[layer] for layer in self.names))
        load_part(self, weights_file(name, files), name)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        x, found = self.normalise(image), {}
        for name, layer in zip(self.names, self.features):
            x = layer(x)
            if name in self.wanted:
                found[name] = x
        return found
