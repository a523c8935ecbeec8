"""The forms in which a generator or a discriminator may answer, each brought to one."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torch import Tensor

from inpaintlab.errors import InpaintlabError

EXTRAS_HINT = 'Return any other value as a named extra, as in `return picture, {"kl": kl}`.'
SCORES_HINT = "Return logits, a list of them for several scales, or `(logits, [features])`."


class Generated(NamedTuple):
    stages: tuple[Tensor, ...]  # The final picture last. Earlier ones may be smaller.
    extras: Mapping[str, Any]


class Scores(NamedTuple):
    logits: tuple[Tensor, ...]  # One for each scale.
    features: tuple[Tensor, ...]


def described(value: Any) -> str:
    return f"a tensor of shape {tuple(value.shape)}" if isinstance(value, Tensor) else f"a {type(value).__name__}"


def read_generated(output: Any, masked: Tensor) -> Generated:
    """From a picture or a tuple of stages, either of which a dict of extras may follow."""
    items = list(output) if isinstance(output, (tuple, list)) else [output]
    extras = items.pop() if len(items) > 1 and isinstance(items[-1], Mapping) else {}
    stages = tuple(items[0] if len(items) == 1 and isinstance(items[0], (tuple, list)) else items)
    for stage in stages or [output]:
        is_picture = isinstance(stage, Tensor) and stage.ndim == 4 and stage.shape[:2] == masked.shape[:2]
        if not is_picture or not stage.is_floating_point():
            raise InpaintlabError(
                f"The generator returned {described(stage)} as a stage, which is no batch of float RGB pictures "
                f"like its input of shape {tuple(masked.shape)}. {EXTRAS_HINT}"
            )
        if stage.shape[2] > masked.shape[2] or stage.shape[3] > masked.shape[3]:
            raise InpaintlabError(f"The generator returned {described(stage)}, larger than {tuple(masked.shape)}")
    if stages[-1].shape != masked.shape:
        raise InpaintlabError(
            f"The generator's last stage is {described(stages[-1])}. The final picture comes last, "
            f"with the input's shape {tuple(masked.shape)}."
        )
    return Generated(stages, extras)


def read_scores(output: Any) -> Scores:
    """From logits, from logits with features, or from a list of either."""
    if isinstance(output, Tensor):
        return Scores((output,), ())
    if not isinstance(output, (tuple, list)) or not output:
        raise InpaintlabError(f"The discriminator returned {described(output)}. {SCORES_HINT}")
    if isinstance(output, tuple) and len(output) == 2 and (features := _features_in(*output)) is not None:
        return Scores(read_scores(output[0]).logits, features)
    if maps := [item for item in output if _is_feature_map(item)]:
        raise InpaintlabError(f"The discriminator returned {described(maps[0])} among its logits. {SCORES_HINT}")
    scales = [read_scores(scale) for scale in output]
    return Scores(sum((scale.logits for scale in scales), ()), sum((scale.features for scale in scales), ()))


def _features_in(first: Any, second: Any) -> tuple[Tensor, ...] | None:
    """None if the pair is two scales."""
    if isinstance(second, Tensor):
        if _is_feature_map(second):
            return (second,)
        if second.ndim > 1 and second.shape[1] > 1:
            raise InpaintlabError(f"The discriminator's second result, {described(second)}, is unclear. {SCORES_HINT}")
        return None
    is_pair_of_pairs = isinstance(first, tuple) and isinstance(first[-1], (list, tuple, Mapping))
    return None if is_pair_of_pairs else _flattened(second)


def _flattened(features: Any) -> tuple[Tensor, ...]:
    if isinstance(features, Tensor):
        return (features,)
    if not isinstance(features, (tuple, list, Mapping)):
        raise InpaintlabError(f"The discriminator returned {described(features)} as features. {SCORES_HINT}")
    return sum(map(_flattened, features.values() if isinstance(features, Mapping) else features), ())


def _is_feature_map(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 4 and value.shape[1] > 1
