"""The names of folders that the user has not named: the job's choices, its swept values and a hash."""

import re
from collections.abc import Mapping
from pathlib import Path

from inpaintlab.config.fields import Text
from inpaintlab.config.schema import LABELLED_GROUPS, Evaluate, Train, is_operational, text_kind
from inpaintlab.runs.identity import deciding_settings
from inpaintlab.storage.records import digest

SWEPT_LETTERS = 60  # File systems take names of up to 255 bytes.
IN_EVERY_NAME = (*LABELLED_GROUPS, "ablation", "seed", "checkpoint", "predictions", "baseline")


def choices_of(settings: Train) -> str:
    """The start of a run's name, such as `ndmal-paper-ndmal-demo-large-seed0`."""
    labels = [str(label) for label in settings.labels.values() if label != "none"]
    return _joined([*labels, f"seed{settings.seed}"])


def run_name(settings: Train, swept: Mapping[str, str], hashed: str) -> str:
    return _joined([choices_of(settings), *_swept_words(swept), hashed[:8]])


def evaluation_folder(settings: Evaluate, swept: Mapping[str, str]) -> Path:
    """The same evaluation may have been made outside this sweep, and then keeps the name that it got there."""
    source = Path(settings.source or "inputs").name[:80]
    operational = {key: value for key, value in swept.items() if is_operational(key, Evaluate)}
    named = {key: value for key, value in swept.items() if key != "protocol"}
    hashed = digest(deciding_settings(settings) | operational)[:8]
    plain, full = (_joined([source, settings.protocol.name, *words, hashed]) for words in ([], _swept_words(named)))
    return settings.folder / (plain if (settings.folder / plain).exists() else full)


def _joined(words: list[str]) -> str:
    return re.sub(r"[^\w.+-]", "_", "-".join(words))


def _swept_words(swept: Mapping[str, str]) -> list[str]:
    """Such as `steps2000` and `model.fusion_conv`."""
    words = []
    for key, typed in swept.items():
        text = typed.strip("'\"[]")
        if re.fullmatch(r"-?\d*\.\d+(e-?\d+)?", text):
            text = f"{float(text):.6g}"
        elif text_kind(key) in (Text.INPUT, Text.WEIGHTS, Text.OUTPUT):
            text = Path(text).name
        if key not in IN_EVERY_NAME and not key.startswith(("hydra.", "hydra/")):
            words.append(f"{key}{'' if text[:1].isdecimal() else '_'}{text[-40:]}")
    name = "-".join(words).encode()[:SWEPT_LETTERS].decode(errors="ignore")
    return [name] if name else []
