"""Looking along an image's rows, and turning it so that any of four directions becomes its rows."""

import torch
import torch.nn.functional as F
from torch import Tensor

Direction = tuple[int, int]  # A step down and to the right.


def blurred(image: Tensor, height: int, width: int) -> Tensor:
    channels = image.shape[1]
    padded = F.pad(image, (width // 2, width // 2, height // 2, height // 2), mode="replicate")
    return F.conv2d(padded, image.new_full((channels, 1, height, width), 1 / (height * width)), groups=channels)


def gaussian(image: Tensor, sigma: float) -> Tensor:
    """Blur an image with a Gaussian of `sigma` pixels."""
    radius, channels = round(3 * sigma), image.shape[1]
    kernel = (torch.arange(-radius, radius + 1, device=image.device).square() / (-2 * sigma**2)).softmax(0)
    padded, kernels = F.pad(image, (radius,) * 4, mode="replicate"), kernel.expand(channels, 1, 1, -1)
    return F.conv2d(F.conv2d(padded, kernels, groups=channels), kernels.mT, groups=channels)


def turned(maps: Tensor, direction: Direction) -> Tensor:
    """Each line of pixels in `direction` becomes a row. Diagonals are padded with 0."""
    down, right = direction
    if not (down and right):
        return maps.mT if down else maps
    height, width = maps.shape[2:]
    padded = F.pad(maps.flip(3) if right > 0 else maps, (0, height))
    # Read with a pitch that is one shorter, each row starts one pixel later.
    return padded.flatten(2)[..., :-height].unflatten(2, (height, width + height - 1)).mT


def turned_back(maps: Tensor, direction: Direction) -> Tensor:
    down, right = direction
    if not (down and right):
        return maps.mT if down else maps
    pitch, height = maps.shape[2:]
    straight = F.pad(maps.mT.flatten(2), (0, height)).unflatten(2, (height, pitch + 1))[..., : pitch + 1 - height]
    return straight.flip(3) if right > 0 else straight


def borders(known: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each hole pixel's column, and those of the nearest known pixels in its row, or one far outside the image."""
    width = known.shape[3]
    column = torch.arange(width, device=known.device).expand_as(known)
    # Each row's known columns are listed from slot 1 on, because ONNX has no running maximum.
    before = (known > 0).long().cumsum(3)
    listed = F.pad(torch.full_like(before, -2 * width), (0, 3), value=-2 * width)
    listed = listed.scatter(3, torch.where(known > 0, before, width + 2), column)
    return column, listed.gather(3, before), listed.gather(3, before + 1)


def at(maps: Tensor, columns: Tensor) -> Tensor:
    """0 outside the image."""
    return F.pad(maps, (1, 1)).gather(3, (columns.clamp(-1, maps.shape[3]) + 1).expand_as(maps))
