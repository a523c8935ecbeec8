"""Starting any generator from a first fill, so that it learns only what that lacks."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from inpaintlab.contracts import Generator, shrunk_like
from inpaintlab.generators.prefill.colours import push_pull
from inpaintlab.generators.prefill.detail import mirrored_detail
from inpaintlab.generators.prefill.grain import Grain
from inpaintlab.generators.prefill.lines import with_lines
from inpaintlab.generators.prefill.prior import Prior
from inpaintlab.generators.prefill.rows import gaussian
from inpaintlab.layers.compiling import uncompiled
from inpaintlab.layers.precision import full_precision
from inpaintlab.outputs import read_generated

SEEN_SIGMA, CHANGED_SIGMA = 3.0, 6.0  # Pixels. What a blur of this width leaves is coarse.


class Prefilled(Generator):
    """Shows `network` a first fill in place of the empty hole, and adds `gain` times its output less grey.

    Args:
        detail: How much of the detail around the hole is mirrored into it.
        grain: How much of the photo's grain is scattered over it.
        prior: The masked autoencoder that draws its shapes. Without one, the colours around it are diffused.
        emphasis: How much more the network sees and changes fine detail than coarse. Without it, a short run learns
            to leave the fill alone, because its first changes of colour cost more than its texture gains.
    """

    exports_any_size = False

    def __init__(
        self,
        network: nn.Module,
        gain: float,
        detail: float = 0,
        grain: float | None = None,
        prior: str | None = None,
        emphasis: float | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(network, nn.Module):
            raise TypeError(f"the model must be a torch module, not a {type(network).__name__}")
        if not (gain > 0 and min(detail, grain or 0, emphasis or 0) >= 0):
            raise ValueError("prefill.gain must be above 0, and its detail, grain and emphasis must be 0 or more")
        self.network, self.gain, self.detail, self.grain, self.emphasis = network, gain, detail, grain, emphasis
        self.borrow, self.prior = Grain() if grain else None, Prior(prior) if prior else None
        self.takes_fine_detail = not detail and getattr(network, "takes_fine_detail", True)  # It would sharpen echoes.
        network.is_prefilled = True  # type: ignore[assignment]
        for name in ("size_multiple", "largest_scale", "recomputable", "repeated"):
            setattr(self, name, getattr(network, name, getattr(self, name)))

    def rate_limits(self) -> Mapping[nn.Parameter, float]:
        return self.network.rate_limits() if isinstance(self.network, Generator) else {}

    @uncompiled  # Its hundreds of small kernels would take longer to compile than they save.
    def first_fill(self, masked: Tensor, mask: Tensor) -> Tensor:
        with full_precision(masked.device):
            smooth = push_pull(masked, mask)
        filled, kinds = self.prior(smooth, mask) if self.prior else (None, None)
        with full_precision(masked.device):
            filled = with_lines(smooth, mask) if filled is None else filled
            if self.borrow and self.grain:
                filled = filled + self.grain * self.borrow(filled, mask, kinds)
            return filled + self.detail * mirrored_detail(smooth, mask) if self.detail else filled

    def forward(self, masked: Tensor, mask: Tensor) -> Any:
        filled = self.first_fill(masked, mask)
        with full_precision(masked.device):
            shown = filled + self.emphasis * (filled - gaussian(filled, SEEN_SIGMA)) if self.emphasis else filled
        stages, extras = read_generated(self.network(shown, mask), masked)
        stages = tuple(shrunk_like(stage, filled) + self.gain * self._damped(stage - 0.5) for stage in stages)
        return (stages, extras) if extras else stages

    def _damped(self, correction: Tensor) -> Tensor:
        """The correction with its coarse part divided by 1 + `emphasis`."""
        if not self.emphasis:
            return correction
        with full_precision(correction.device):
            return correction - self.emphasis / (1 + self.emphasis) * gaussian(correction.float(), CHANGED_SIGMA)
