"""The ways to split a batch, over ranks and into parts, that leave the result as it is."""

from collections.abc import Iterable

from torch import nn

from inpaintlab.errors import InpaintlabError


class Splitting:
    """Reads the `group_size` methods of the networks' layers: see `layers/ranks.py`."""

    def __init__(self, networks: Iterable[nn.Module | None], ranks: int) -> None:
        layers = [layer for network in networks if network is not None for layer in network.modules()]
        self.rules = [
            (type(layer).__name__, rule) for layer in layers if callable(rule := getattr(layer, "group_size", 0))
        ]
        self.ranks = ranks

    def spans_ranks(self, share: int) -> bool:
        """Whether some group lies on several ranks, if each has `share` images."""
        return bool(self._broken_by(share, share))

    def smaller_part(self, size: int, share: int) -> int | None:
        """About half of `size`. Ranks that talk during a pass must all make the same passes, so they get None."""
        if size == 1 or self.spans_ranks(share):
            return None
        return next((part for part in range((size + 1) // 2, 0, -1) if not self._broken_by(part, share)), None)

    def require_part(self, size: int, share: int) -> None:
        if size < share and (reason := self._broken_by(size, share)):
            sizes = [part for part in range(1, share) if not self._broken_by(part, share)]
            advice = f"Use one of {', '.join(map(str, sizes))} or null" if sizes else "Leave it null"
            raise InpaintlabError(
                f"micro_batch_size={size} would change what is learned: {reason}. {advice}. "
                "activation_checkpointing=true and more devices also save memory."
            )

    def _broken_by(self, size: int, share: int) -> str | None:
        """Names a layer that would form other groups in parts of `size` than in the whole batch."""
        batch_size, parts = share * self.ranks, {size, share % size} - {0}
        for name, group_size in self.rules:
            group = group_size(batch_size)
            if share % group or any(group_size(part) != group or part % group for part in parts):
                return f"{name} takes a batch of {batch_size} in groups of {group} images"
        return None
