"""Weights files and checkpoints. Reading either runs no code from the file."""

import hashlib
import json
import re
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.features.pretrained import read_tensors
from inpaintlab.images.sizes import Size, sides, size_label
from inpaintlab.inference.trust import Allowed, instantiate, require_trusted
from inpaintlab.storage.atomic import write_bytes
from inpaintlab.storage.records import FORMAT_VERSION, abridge, require_known_format
from inpaintlab.storage.run_folder import RunFolder

OWN_GENERATORS = tuple(
    f"inpaintlab.generators.{name}" for name in ("mswtn.MSWTN", "ndmal.NDMAL", "lama.LaMa", "prefill.Prefilled")
)
MAX_IMAGE_SIZE = 4096


@dataclass(frozen=True)
class Architecture:
    target: str
    arguments: dict[str, Any]
    image_size: Size


@dataclass(frozen=True)
class Weights:
    path: Path
    architecture: Architecture
    tensors: dict[str, Tensor]
    step: int | None = None

    def digest(self) -> str:
        """Of the values, whichever file holds them. It starts none of torch's threads, which a fork would break."""
        summary = hashlib.sha256()
        for name, tensor in sorted(self.tensors.items()):
            values = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
            summary.update(f"{name}{list(tensor.shape)}".encode() + values.numpy(force=True).tobytes())
        return summary.hexdigest()[:16]

    def misfit_message(self, wrong: list[str]) -> str:
        return (
            f"The weights in {self.path} do not fit this model. They are for {self.architecture.target} "
            f"with {self.architecture.arguments}. Missing, extra or of another shape: {abridge(wrong, 3)}."
        )

    def build(self, allow_class: Allowed = None) -> nn.Module:
        """The frozen generator. Only this project's classes, torch's layers and what the user names are built."""
        target = self.architecture.target
        part = self.architecture.arguments | {"_target_": target}
        require_trusted(part, allow_class, self.path, OWN_GENERATORS)
        try:
            with torch.random.fork_rng(devices=[]):
                generator = instantiate(part)
            if not isinstance(generator, nn.Module):
                raise TypeError("it is no torch module")
        except (ImportError, AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise InpaintlabError(f"Cannot build {target} for {self.path}: {error}") from error
        if wrong := misfits(generator.state_dict(), self.tensors):
            raise InpaintlabError(self.misfit_message(wrong))
        generator.load_state_dict(self.tensors)
        return generator.requires_grad_(False).eval()


def misfits(own: Mapping[str, Tensor], given: Mapping[str, Tensor]) -> list[str]:
    """The names that only one of the two has, or whose shapes differ."""
    return [key for key in {**own, **given} if key not in own or key not in given or own[key].shape != given[key].shape]


def require_size(generator: nn.Module, size: Size) -> None:
    multiple = getattr(generator, "size_multiple", 1)
    if any(side % multiple or not 0 < side <= MAX_IMAGE_SIZE for side in sides(size)):
        raise InpaintlabError(
            f"This model cannot take image_size={size_label(size)}: "
            f"it needs a multiple of {multiple}, up to {MAX_IMAGE_SIZE}"
        )


def save_weights(path: Path, generator: nn.Module, architecture: Architecture, step: int | None = None) -> None:
    tensors = {
        key: value.cpu().clone(memory_format=torch.contiguous_format) for key, value in generator.state_dict().items()
    }
    description = {"format_version": FORMAT_VERSION, "architecture": asdict(architecture), "step": step}
    # One key, because safetensors orders several at random, and equal weights should give equal files.
    write_bytes(path, safetensors.torch.save(tensors, {"inpaintlab": json.dumps(description)}))


def read_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not check the checksums.
            damaged = archive.testzip() is not None
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, RuntimeError):
        damaged = True
    if damaged:
        raise InpaintlabError(f"{path} is damaged or truncated, or is not a checkpoint.")
    checkpoint: dict[str, Any] = read_tensors(path)
    require_known_format(checkpoint.get("format_version"), path)
    return checkpoint


def read_weights(source: str | Path) -> Weights:
    """`source` is a run folder, a checkpoint, a weights file or a Hugging Face repository."""
    path = _locate(source)
    try:
        if path.suffix == ".safetensors":
            description = _describe(path)
            architecture, tensors = Architecture(**description["architecture"]), read_tensors(path)
            step = description["step"]
        else:
            checkpoint = read_checkpoint(path)
            architecture, tensors = Architecture(**checkpoint["architecture"]), checkpoint["generator"]
            step = checkpoint.get("global_step")
        if not all(0 < side <= MAX_IMAGE_SIZE for side in sides(architecture.image_size)):
            raise ValueError(f"its image size is not between 1 and {MAX_IMAGE_SIZE}")
    except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise InpaintlabError(f"{path} is damaged or truncated: {error}") from error
    return Weights(path, architecture, tensors, step)


def _describe(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
    description = dict(json.loads(metadata.get("inpaintlab", "{}")))
    require_known_format(metadata.get("format_version", description.get("format_version")), path)
    if description:
        return description
    run = RunFolder(path.parent)  # Format 1 had a key for each fact, and none for the step.
    step = run.status()["step"] if path == run.weights else None
    return {"architecture": json.loads(metadata["architecture"]), "step": step}


def _locate(source: str | Path) -> Path:
    path = Path(source).expanduser()
    weights = RunFolder(path).weights
    if path.is_dir():
        if not weights.exists():
            raise InpaintlabError(f"{path} holds no {weights.name}, so it is not a run folder")
        return weights
    if path.exists():
        return path
    # A mistyped local path, such as runs/typo, must not be sent to the Hub.
    named_like_a_repository = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(source)) and not path.parent.exists()
    if not isinstance(source, str) or not named_like_a_repository or path.suffix in (".ckpt", ".safetensors"):
        raise InpaintlabError(f"{source} does not exist")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, weights.name))
    except Exception as error:  # The hub client and its HTTP library share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise InpaintlabError(
            f"{source} is neither a path nor a Hugging Face repository with a {weights.name} ({reason})"
        ) from error
