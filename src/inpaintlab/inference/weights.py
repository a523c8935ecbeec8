"""Weights files and checkpoints. Reading either runs no code from the file."""

import hashlib
import json
import pkgutil
import re
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from inpaintlab.components import PUBLISHED, Component, target_of, targets_in
from inpaintlab.errors import InpaintlabError, naming
from inpaintlab.images.sizes import Size, sides, size_label
from inpaintlab.inference.known_answer import KnownAnswer, answer_of, difference_from
from inpaintlab.runs import migrate
from inpaintlab.runs.folder import RunFolder
from inpaintlab.storage.atomic import write_bytes
from inpaintlab.storage.ownership import holds, local_path
from inpaintlab.storage.records import FORMAT_VERSION, abridge, require_known_format
from inpaintlab.storage.state_dicts import read_state_dict
from inpaintlab.storage.trust import Allowed, admit, quarantine, require_admitted

MAX_IMAGE_SIZE = 4096
SUFFIXES = (".ckpt", ".safetensors", ".pt", ".pth", ".pkl")
HYDRAS_KEYS = ("_target_", "_args_", "_partial_", "_convert_", "_recursive_")


@dataclass(frozen=True)
class Architecture:
    """How to build a generator, and the size at which it was trained."""

    target: str
    arguments: dict[str, Any]
    image_size: Size

    @property
    def component(self) -> Component:
        return self.arguments | {"_target_": self.target}


@dataclass(frozen=True)
class Weights:
    """A generator's tensors as a file holds them. Its architecture is quarantined until `build` admits it."""

    path: Path
    architecture: Architecture
    tensors: dict[str, Tensor]
    step: int | None = None
    known_answer: KnownAnswer | None = None

    @staticmethod
    def of_checkpoint(checkpoint: Mapping[str, Any], path: Path) -> "Weights":
        architecture, step = _architecture(checkpoint["architecture"], path), checkpoint.get("global_step")
        return Weights(path, architecture, checkpoint["generator"], step, checkpoint.get("known_answer"))

    def digest(self) -> str:
        return digest_of(self.tensors)

    @property
    def is_converted(self) -> bool:
        """Whether `convert` wrote them. Trained weights have a step, or are from before known answers."""
        return self.step is None and (bool(self.known_answer) or self.architecture.target.endswith(".lama.LaMa"))

    def misfit_message(self, wrong: list[str]) -> str:
        return (
            f"The weights in {self.path} do not fit this model. They are for {self.architecture.target} "
            f"with {self.architecture.arguments}. Missing, extra or of another shape: {abridge(wrong, 3)}."
        )

    def build(self, allow_class: Allowed = None, device: torch.device | None = None) -> nn.Module:
        """Build the generator, frozen and with these weights. Only our classes, torch's and `allow_class` are built."""
        component = admit(self.architecture.component, allow_class, self.path)
        try:
            with torch.random.fork_rng(devices=[]):
                generator = _instantiate(component)
            if not isinstance(generator, nn.Module):
                raise TypeError("it is no torch module")
        except (ImportError, AttributeError, TypeError, ValueError, RuntimeError) as error:
            raise InpaintlabError(f"Cannot build {self.architecture.target} for {self.path}: {error}") from error
        self.load_into(generator.to(device))
        return generator.requires_grad_(False).eval()

    def load_into(self, generator: nn.Module) -> None:
        """Load the tensors, and raise unless the generator then computes what it did when they were saved."""
        if wrong := misfits(generator.state_dict(), self.tensors):
            raise InpaintlabError(self.misfit_message(wrong) + self._where_the_source_is())
        generator.load_state_dict(self.tensors)
        self.require_answer(generator)

    def require_answer(self, generator: nn.Module, other_way: str = "") -> None:
        """Raise unless a generator that holds these weights gives their known answer, if they have one."""
        classes = ", ".join(targets_in(self.architecture.component))
        with naming(f"Checking {self.path} with {classes}"):
            difference = self.known_answer and difference_from(self.known_answer, generator)
        if difference:
            raise InpaintlabError(
                f"{classes} now computes something else than when {self.path} was saved: its output for a fixed input "
                f"is off by {255 * difference:.3g} grey levels. Its code has changed."
                f"{self._where_the_source_is()}{other_way}"
            )

    def _where_the_source_is(self) -> str:
        copies = RunFolder.around(self.path).source_copies()
        places = " or ".join(map(str, copies))
        return f" The source that it was trained with is in {places}. To use that, put it first on PYTHONPATH." * bool(
            copies
        )


def digest_of(tensors: Mapping[str, Tensor]) -> str:
    """A digest of the values, whichever file holds them."""
    summary = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        values = tensor.view(torch.int16) if tensor.dtype == torch.bfloat16 else tensor
        summary.update(f"{name}{list(tensor.shape)}".encode() + values.numpy(force=True).tobytes())
    return summary.hexdigest()[:16]


def _instantiate(node: Any) -> Any:
    """Build a component as Hydra's `instantiate` does, so that prediction need not import Hydra."""
    if isinstance(node, list):
        return [_instantiate(item) for item in node]
    if not isinstance(node, Mapping):
        return node
    require_admitted(node)
    nested = _instantiate if node.get("_recursive_", True) else lambda value: value
    arguments = {key: nested(value) for key, value in node.items() if key not in HYDRAS_KEYS}
    if target_of(node) is None:
        return arguments
    make = partial(pkgutil.resolve_name(target_of(node)), *nested(node.get("_args_", [])), **arguments)
    return make if node.get("_partial_") else make()


def _architecture(stored: Mapping[str, Any], path: Path) -> Architecture:
    arguments = quarantine(stored["arguments"] | {"_target_": stored["target"]}, path)
    if not all(0 < side <= MAX_IMAGE_SIZE for side in sides(stored["image_size"])):
        raise ValueError(f"its image size is not between 1 and {MAX_IMAGE_SIZE}")
    return Architecture(arguments.pop("_target_"), arguments, stored["image_size"])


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
    description["known_answer"] = answer_of(generator, architecture.image_size)
    # One key, because safetensors orders several at random, and equal weights should give equal files.
    write_bytes(path, safetensors.torch.save(tensors, {"inpaintlab": json.dumps(description)}))


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read one of our checkpoints. Its settings are quarantined."""
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load does not check the checksums.
            damaged = archive.testzip() is not None
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, RuntimeError):
        damaged = True
    if damaged:
        raise InpaintlabError(f"{path} is damaged or truncated, or is not a checkpoint that inpaintlab wrote.")
    try:
        checkpoint = dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # A bad pickle can raise almost anything, and torch's message advises unsafe loading.
        found = re.search(r"GLOBAL (\S+)", str(error))
        cause = f": it names {found[1]}, and loading that could run code" if found else ", or is damaged"
        raise InpaintlabError(f"{path} holds more than plain tensors{cause}") from error
    require_known_format(checkpoint.get("format_version"), path)
    return checkpoint | {key: quarantine(checkpoint[key], path) for key in ("hyper_parameters",) if key in checkpoint}


def is_graph(source: object) -> bool:
    return str(source).lower().endswith(".onnx")


def is_foreign(path: Path) -> bool:
    """Whether a file lacks the marks of our weights files and checkpoints. A damaged one is taken for ours."""
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                return not {"inpaintlab", "format_version"} & set(file.metadata() or ())
        if not zipfile.is_zipfile(path):
            return not is_graph(path) and not holds(path, b"/data.pkl")
        with zipfile.ZipFile(path) as archive, archive.open(archive.namelist()[0]) as index:
            return b"format_version" not in (start := index.read(2**26)) or b"architecture" not in start
    except (SafetensorError, zipfile.BadZipFile, OSError, EOFError, LookupError, ValueError, RuntimeError):
        return False


def read_weights(source: str | Path) -> Weights:
    """Read a run folder's weights, a checkpoint, a weights file or a Hugging Face repository."""
    path = locate(source)
    if is_graph(path):
        raise InpaintlabError(
            f"{path} is an exported graph, which only `predict`, `load` and `evaluate` run. Name its run or weights."
        )
    if is_foreign(path):
        read_state_dict(path)  # It says so if the file is damaged.
        raise InpaintlabError(
            f"{path} was not written by inpaintlab, so it does not say which model it is for. "
            f"Convert it first: inpaintlab convert weights {path} model=NAME image_size=256 -o NEW.safetensors"
        )
    try:
        if path.suffix != ".safetensors":
            return Weights.of_checkpoint(read_checkpoint(path), path)
        with safe_open(path, "pt") as file:
            described = migrate.weights_description(file.metadata() or {}, path)
        require_known_format(described.get("format_version"), path)
        architecture = _architecture(described["architecture"], path)
        tensors = safetensors.torch.load_file(path)
        return Weights(path, architecture, tensors, described["step"], described.get("known_answer"))
    except (SafetensorError, OSError, LookupError, TypeError, ValueError) as error:
        raise InpaintlabError(f"{path} is damaged or truncated: {error}") from error


def locate(source: str | Path) -> Path:
    """The file that a run folder, a published model's name or a repository stands for."""
    path = local_path(source)
    weights = RunFolder(path).weights
    if path.is_dir():
        if not weights.exists():
            raise InpaintlabError(f"{path} holds no {weights.name}, so it is not a run folder")
        return weights
    if path.exists():
        return path
    if source in PUBLISHED:
        from inpaintlab.inference.published import published_weights

        return published_weights(str(source))
    # A mistyped local path, such as runs/typo, must not be sent to the Hub.
    named_like_a_repository = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(source)) and not path.parent.exists()
    if not isinstance(source, str) or not named_like_a_repository or path.suffix in SUFFIXES:
        raise InpaintlabError(f"{source} does not exist")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(source, weights.name))
    except Exception as error:  # The hub client and its HTTP library share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise InpaintlabError(
            f"{source} is neither a path nor a Hugging Face repository with a {weights.name} ({reason})"
        ) from error
