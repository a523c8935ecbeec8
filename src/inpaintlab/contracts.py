"""What the parts of inpaintlab promise each other.

Images are float RGB in [0, 1], shaped (B, 3, H, W). Masks are (B, 1, H, W), and 1 is the hole.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.outputs import Scores


class Batch(NamedTuple):
    image: Tensor
    mask: Tensor
    index: Tensor  # type: ignore[assignment]


class BatchWithFields(NamedTuple):
    """A `Batch` with the further fields of a torch Dataset's items. Only a module of your own gets one."""

    image: Tensor
    mask: Tensor
    index: Tensor  # type: ignore[assignment]
    fields: dict[str, Any]


BATCHES = (Batch, BatchWithFields)


class Generator(nn.Module):
    """`(masked, mask) ->` a picture, or a tuple of stages with the final one last. A dict of extras may follow."""

    size_multiple: int = 1
    # `predict` runs it at up to this many times its training size before it shrinks a photo.
    largest_scale: float = 1
    # Whether `predict` adds the photo's fine detail to a fill that it has made at a smaller scale.
    takes_fine_detail: bool = True
    exports_any_size: bool = True  # False spares `export --size any` an attempt that cannot work.
    # Module classes whose activations `activation_checkpointing=true` recomputes.
    recomputable: tuple[type[nn.Module], ...] = ()
    # Module classes that occur many times. On a CPU, training compiles only these, and equal ones once.
    repeated: tuple[type[nn.Module], ...] = ()
    is_prefilled: bool = False  # Set by `prefill`: the hole of `masked` then holds a first guess.

    def shown(self, image: Tensor, mask: Tensor) -> Tensor:
        """The image with its hole emptied, unless that holds the pre-fill."""
        return image if self.is_prefilled else hide(image, mask)

    def rate_limits(self) -> Mapping[nn.Parameter, float]:
        """The highest learning rate for each parameter that cannot take any recipe's."""
        return {}


class Discriminator(nn.Module):
    """`(image, masked, mask) ->` logits of any shape, a list of them, or `(logits, [features])`.

    One that reads a pretrained network may name it in `feature_network` and `layers`, as a loss term does, and take
    an optional argument `features`. It then shares the losses' pass of that network where it can.
    """

    feature_network: str | None = None
    smallest_image: int = 1
    takes_pretrained: bool = False  # If so, a run passes its `pretrained` settings as an argument of that name.


class Frozen(nn.Module):
    """A pretrained network inside a part. It is not trained, stays in eval mode and is left out of every file."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network.requires_grad_(False)
        self.eval()

    def forward(self, *inputs: Any, **options: Any) -> Any:
        return self.network(*inputs, **options)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def state_dict(self, *_: Any, destination: Any = None, **__: Any) -> Any:  # type: ignore[override]
        return {} if destination is None else destination

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:  # type: ignore[override]
        state.update(self.network.state_dict(prefix=f"{prefix}network."))


def no_discriminator(image: Tensor) -> Scores:
    raise InpaintlabError("A loss term calls the discriminator, and this run has none. Give that term the weight 0.")


class Comparison(NamedTuple):
    """What a loss term sees. The stages are raw or composited, as the recipe says.

    Attributes:
        output_features, target_features: the `layers` that the term names, of the final picture and the original.
        extras: the generator's.
        discriminator: `picture -> Scores`, frozen. Terms share its passes over `output` and over `target`.
        stage_weight: for a term that sums over the stages, so that their number does not change its size.
    """

    stages: tuple[Tensor, ...]
    target: Tensor
    mask: Tensor
    output_features: Mapping[str, Tensor]
    target_features: Mapping[str, Tensor]
    extras: Mapping[str, Any] = {}
    discriminator: Callable[[Tensor], Scores] = no_discriminator
    stage_weight: float = 1.0

    @property
    def output(self) -> Tensor:
        return self.stages[-1]


class LossTerm(nn.Module):
    """`(Comparison) -> scalar`, unweighted. Terms share one pass of each network over the `layers` they name."""

    layers: tuple[str, ...] = ()
    feature_network: str | None = None  # None is the run's `vgg`.


def hide(image: Tensor, mask: Tensor) -> Tensor:
    """The image with its hole set to zero, whatever was there."""
    return torch.where(mask > 0, 0.0, image)


def composite(output: Tensor, image: Tensor, mask: Tensor) -> Tensor:
    """The output inside the hole and the image outside it. In a smaller output, a pixel with any hole is hole."""
    return torch.where(shrunk_like(output, mask) > 0, output, shrunk_like(output, image))


def shrunk_like(stage: Tensor, maps: Tensor) -> Tensor:
    """The original or the mask, averaged down to the size of an earlier stage."""
    height, width = stage.shape[-2:]
    return maps if maps.shape[-2:] == (height, width) else F.adaptive_avg_pool2d(maps, (height, width))
