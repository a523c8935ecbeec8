"""Choosing parts of a network by name, and `freeze`."""

from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import abridge


def is_named(name: str, pattern: str) -> bool:
    """A pattern names a parameter or a module with all that it holds, and may have wildcards."""
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")


def outline(names: Collection[str], depth: int = 1) -> str:
    """List the parts that hold these parameters. A lone part, such as a pre-fill's `network`, is opened."""
    parts = list(dict.fromkeys(".".join(name.split(".")[:depth]) for name in names))
    return outline(names, depth + 1) if len(parts) == 1 and parts[0] not in names else abridge(parts, 12)


def freeze(networks: Mapping[str, nn.Module], patterns: Sequence[str]) -> list[nn.Module]:
    """Patterns are the generator's unless they begin with `discriminator.`.

    Returns the frozen normalisation layers, which must stay in eval mode to keep their statistics.
    """
    norms: list[nn.Module] = []
    for pattern in patterns:
        owner, _, rest = pattern.partition(".")
        if owner not in ("generator", "discriminator"):
            owner, rest = "generator", pattern
        if owner not in networks:
            raise InpaintlabError(f"freeze names {pattern}, and this run has no discriminator")
        parameters = dict(networks[owner].named_parameters())
        chosen = [parameter for name, parameter in parameters.items() if is_named(name, rest or "*")]
        if not chosen:
            raise InpaintlabError(f"freeze: no parameter is named {pattern}. The {owner} has {outline(parameters)}.")
        for parameter in chosen:
            parameter.requires_grad = False
        modules = networks[owner].named_modules()
        norms += [layer.eval() for name, layer in modules if isinstance(layer, _NormBase) and is_named(name, rest)]
    for owner, network in networks.items():
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise InpaintlabError(f"The {owner} has no parameter left to train")
    return norms
