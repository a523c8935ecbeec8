"""The options that say what in a mask is the hole, and how messages name them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from PIL import ImageColor

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.marks import Sheet
from inpaintlab.storage.records import abridge

Labels = int | str | Iterable[int | str] | None

HOLES = ("white", "black", "opaque", "transparent")


@dataclass(frozen=True)
class MaskRule:
    """How masks are read. Build one with `MaskRule.of`, which checks what users give."""

    hole: str = "white"
    labels: tuple[int | str, ...] = ()  # Numbers, and colours as #rrggbb.

    @staticmethod
    def of(hole: "str | MaskRule" = "white", labels: Labels = None) -> "MaskRule":
        """`labels` is a number or a colour, several of them, or their text with commas between."""
        if isinstance(hole, MaskRule):
            return hole if labels is None else MaskRule.of(hole.hole, labels)
        if hole not in HOLES:
            raise InpaintlabError(f"The hole is white or black, or else opaque or transparent, not {hole!r}")
        if labels is None:
            return MaskRule(hole)
        words = labels.strip("[]").split(",") if isinstance(labels, str) else labels
        chosen = {_label(str(word).strip(" '\"")) for word in (words if isinstance(words, Iterable) else [words])}
        if not chosen:
            raise InpaintlabError("labels names no label")
        if hole != "white":
            raise InpaintlabError(f"labels chooses the hole by itself, so leave out hole={hole}")
        return MaskRule(hole, tuple(sorted(chosen, key=str)))


def _label(word: str) -> int | str:
    if re.fullmatch(r"-?\d+", word):
        return int(word)
    try:
        return "#{:02x}{:02x}{:02x}".format(*ImageColor.getrgb(word))
    except ValueError:
        raise InpaintlabError(f"A label is a whole number, or a colour such as red or #ff0000, not {word!r}") from None


def option(name: str, value: str) -> str:
    return f"{name}={value} (--{name} {value})"


def labels_text(sheet: Sheet) -> str:
    """The most frequent first."""
    ids, counts = np.unique(sheet.ids, return_counts=True)
    common = ids[np.argsort(-counts, kind="stable")].tolist()
    return abridge([f"#{int(id):06x}" if sheet.values.ndim == 3 else f"{id:g}" for id in common], 8)


def choose_labels(sheet: Sheet) -> str:
    return f"name the hole's labels with labels=[A,B] (--labels A,B), among {labels_text(sheet)}"
