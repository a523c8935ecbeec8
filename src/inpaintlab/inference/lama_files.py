"""The files in which LaMa's authors publish their models: `config.yaml` beside `models/best.ckpt`, often zipped."""

import zipfile
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from inpaintlab.errors import InpaintlabError
from inpaintlab.generators.lama import LaMa
from inpaintlab.inference.weights import Architecture, misfits, require_size
from inpaintlab.storage.records import abridge, flatten
from inpaintlab.storage.state_dicts import ZIP, open_zip, read_foreign_tensors

TRAINING_SIZE = 256
PREFIX = "generator.model."
NORM = ("weight", "bias", "running_mean", "running_var")
# Options that change what the generator computes and leave no trace in its tensors.
ASSUMED = {"add_out_act": "sigmoid", "padding_type": "reflect", "fft_norm": "ortho", "spatial_scale_factor": None}

Place = Any  # A `pathlib.Path`, or a `zipfile.Path` inside the zip.


def read_lama(source: Path) -> tuple[LaMa, Architecture]:
    if not source.exists():
        raise InpaintlabError(f"{source} does not exist")
    try:
        checkpoint = _find_checkpoint(source)
        size = _training_size(checkpoint)
        with checkpoint.open("rb") as file:
            found = read_foreign_tensors(file.read(), checkpoint)
        named = {name.removeprefix("state_dict."): tensor for name, tensor in found.items()}
        theirs = {name.removeprefix(PREFIX): tensor for name, tensor in named.items() if name.startswith(PREFIX)}
    except InpaintlabError:
        raise
    except Exception as error:  # On a damaged file, zip, pickle and YAML raise errors of nearly any type.
        raise InpaintlabError(f"{source} is damaged, or is no checkpoint of LaMa's authors: {error}") from error
    try:
        blocks = sum(name.endswith(".conv1.ffc.convl2l.weight") for name in theirs)
        arguments = {"width": len(theirs["1.ffc.convl2l.weight"]), "blocks": blocks}
        ours = _renamed(theirs, blocks)
        with torch.device("meta"):
            generator = LaMa(**arguments)
    except (KeyError, RuntimeError, ValueError) as error:
        raise InpaintlabError(f"{source} holds no LaMa with Fourier convolutions: {error} does not fit") from error
    unused = [name for name in theirs if not name.endswith("num_batches_tracked")]
    if wrong := unused or misfits(generator.state_dict(), ours):
        raise InpaintlabError(f"{source} holds a variant of LaMa that model=lama is not: {abridge(wrong, 3)}")
    generator.load_state_dict(ours, assign=True)
    require_size(generator, size)
    return generator, Architecture("inpaintlab.generators.lama.LaMa", arguments, size)


def _find_checkpoint(source: Path) -> Place:
    found: list[Place]
    if source.is_dir():
        found = sorted(source.rglob("*.ckpt"))
    else:
        with source.open("rb") as file:
            if file.read(len(ZIP)) != ZIP:
                return source
        archive = open_zip(source, source)
        if any(name.endswith("/data.pkl") for name in archive.namelist()):
            return source
        found = [zipfile.Path(archive, name) for name in archive.namelist() if name.endswith(".ckpt")]
    found = [path for path in found if not path.name.startswith(".")]
    found = [path for path in found if path.name == "best.ckpt"] or found
    if len(found) != 1:
        held = f"several checkpoints: {abridge(list(map(str, found)))}. Name one" if found else "no .ckpt file"
        raise InpaintlabError(f"{source} holds {held}")
    return found[0]


def _training_size(checkpoint: Place) -> int:
    """From its config.yaml, which must describe the generator that we build. Without one, it is the paper's."""
    path = (checkpoint.parent.parent if checkpoint.parent.name == "models" else checkpoint.parent) / "config.yaml"
    config = dict(flatten(yaml.safe_load(path.read_bytes()))) if path.exists() else {}
    for key, value in config.items():
        option = key.rpartition(".")[2]
        if key.startswith("generator.") and ASSUMED.get(option, value) != value:
            raise InpaintlabError(f"{path} has {key}={value}, and model=lama is built with {ASSUMED[option]}")
    return int(config.get("data.train.out_size", TRAINING_SIZE))


def _renamed(theirs: dict[str, Tensor], blocks: int) -> dict[str, Tensor]:
    """Takes what it uses out of `theirs`. They keep the local and the global branch in tensors of their own."""
    ours: dict[str, Tensor] = {}

    def take(name: str, *sources: str, axis: int = 0) -> None:
        ours[name] = torch.cat([theirs.pop(source).float() for source in sources], axis)

    def norm(name: str, *sources: str) -> None:
        for field in NORM:
            take(f"{name}.{field}", *(f"{source}.{field}" for source in sources))
        ours[f"{name}.num_batches_tracked"] = theirs.get(f"{sources[0]}.num_batches_tracked", torch.tensor(0))

    for level in range(4):
        layer, branches = level + 1, "lg" if level == 3 else "l"
        take(f"encoder.{level}.0.weight", *(f"{layer}.ffc.convl2{branch}.weight" for branch in branches))
        norm(f"encoder.{level}.1", *(f"{layer}.bn_{branch}" for branch in branches))
    for block in range(blocks):
        for half, layer_name in (("first", f"{5 + block}.conv1"), ("second", f"{5 + block}.conv2")):
            own, ffc = f"blocks.{block}.{half}", f"{layer_name}.ffc"
            take(f"{own}.to_local.weight", f"{ffc}.convl2l.weight", f"{ffc}.convg2l.weight", axis=1)
            take(f"{own}.local_to_global.weight", f"{ffc}.convl2g.weight")
            norm(f"{own}.norm", f"{layer_name}.bn_l", f"{layer_name}.bn_g")
            take(f"{own}.spectral.narrow.0.weight", f"{ffc}.convg2g.conv1.0.weight")
            norm(f"{own}.spectral.narrow.1", f"{ffc}.convg2g.conv1.1")
            take(f"{own}.spectral.mix.0.weight", f"{ffc}.convg2g.fu.conv_layer.weight")
            norm(f"{own}.spectral.mix.1", f"{ffc}.convg2g.fu.bn")
            take(f"{own}.spectral.widen.weight", f"{ffc}.convg2g.conv2.weight")
    for level in range(3):
        layer = 6 + blocks + 3 * level
        for field in ("weight", "bias"):
            take(f"decoder.{level}.0.{field}", f"{layer}.{field}")
        norm(f"decoder.{level}.1", str(layer + 1))
    for field in ("weight", "bias"):
        take(f"to_rgb.{field}", f"{16 + blocks}.{field}")
    return {name: _real_parts_first(value) if ".mix." in name else value for name, value in ours.items()}


def _real_parts_first(values: Tensor) -> Tensor:
    """Their spectrum has each channel's real and imaginary part side by side."""
    for axis in range(min(2, values.ndim)):
        values = values.unflatten(axis, (-1, 2)).transpose(axis, axis + 1).flatten(axis, axis + 1)
    return values
