"""Weights files and checkpoints. Reading either runs no code from the file."""

import hashlib
import importlib
import json
import re
import zipfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.features.pretrained import read_tensors
from inpaintlab.storage.atomic import write_bytes
from inpaintlab.storage.records import FORMAT_VERSION, abridge, require_known_format
from inpaintlab.storage.run_folder import RunFolder

OWN_GENERATORS = ("inpaintlab.generators.mswtn.MSWTN", "inpaintlab.generators.ndmal.NDMAL")
MAX_IMAGE_SIZE = 4096


@dataclass(frozen=True)
class Architecture:
    target: str
    arguments: dict[str, Any]
    image_size: int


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

    def load_into(self, generator: nn.Module) -> None:
        own = generator.state_dict()
        keys = {**own, **self.tensors}
        if wrong := [k for k in keys if k not in own or k not in self.tensors or own[k].shape != self.tensors[k].shape]:
            raise InpaintlabError(
                f"The weights in {self.path} do not fit this model. They are for {self.architecture.target} "
                f"with {self.architecture.arguments}. Missing, extra or of another shape: {abridge(wrong, 3)}"
            )
        generator.load_state_dict(self.tensors)

    def build(self, allow_class: str | None = None) -> nn.Module:
        """The frozen generator. Only this project's classes are built, and the one that the user names."""
        target = self.architecture.target
        if target not in (*OWN_GENERATORS, allow_class):
            raise InpaintlabError(
                f"{self.path} is for the class {target}, which is not part of inpaintlab. If you trust it, "
                f"name it: allow_class={target} (--allow-class for predict and export)."
            )
        module, _, name = target.rpartition(".")
        try:
            with torch.random.fork_rng(devices=[]):
                generator = getattr(importlib.import_module(module), name)(**self.architecture.arguments)
        except (ImportError, AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise InpaintlabError(f"Cannot build {target} for {self.path}: {error}") from error
        self.load_into(generator)
        return generator.requires_grad_(False).eval()


def require_size(generator: nn.Module, size: int) -> None:
    multiple = getattr(generator, "size_multiple", 1)
    if size % multiple or not 0 < size <= MAX_IMAGE_SIZE:
        raise InpaintlabError(
            f"This model cannot take image_size={size}: it needs a multiple of {multiple}, up to {MAX_IMAGE_SIZE}"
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
        if not 0 < architecture.image_size <= MAX_IMAGE_SIZE:
            raise ValueError(f"its image size is not between 1 and {MAX_IMAGE_SIZE}")
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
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
