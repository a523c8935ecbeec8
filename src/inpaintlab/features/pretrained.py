"""Finding and reading pretrained weights. Nothing is ever substituted for missing ones."""

import hashlib
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.state_dicts import read_state_dict

HUB_MODELS = {
    "vgg16": "timm/vgg16.tv_in1k",
    "vgg19": "timm/vgg19.tv_in1k",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "dinov2": "facebook/dinov2-small",
    "mae": "facebook/vit-mae-base",
}
# The commits that were tested. VGG-19 has none, and follows its main branch until it is in the cache.
HUB_REVISIONS = {
    "vgg16": "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
    "resnet18": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "resnet50": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "dinov2": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "mae": "25b184bea5538bf5c4c852c79d221195fdd2778d",
}
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
REMEDIES = {"vgg19": ", or train with vgg=vgg16"}

Files = Mapping[str, str | None]  # The `pretrained` settings: a file for a network, or None to download.

log = logging.getLogger(__name__)


def weights_file(name: str, files: Files) -> Path:
    if named := files.get(name):
        if not Path(named).exists():
            raise InpaintlabError(f"pretrained.{name}: {named} does not exist")
        return Path(named)
    if name == "resnet50_ade20k":
        raise InpaintlabError(f"The Hub lacks {name}. Name MIT CSAIL's encoder_epoch_20.pth: pretrained.{name}=FILE")
    try:
        return _download(name)
    except Exception as error:  # The hub client, its HTTP library and urllib share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise InpaintlabError(
            f"The {name} weights are missing and could not be downloaded ({reason}). "
            f"Name a copy with pretrained.{name}=FILE{REMEDIES.get(name, '')}."
        ) from error


def model_folder(source: str) -> Path:
    """The folder with a model's weights and config.json. `source` is that folder, or a repository on the Hub."""
    if Path(source).is_absolute():
        return Path(source)
    revisions = {HUB_MODELS[name]: revision for name, revision in HUB_REVISIONS.items()}
    try:
        return _hub_snapshot(source, revisions.get(source, "main"), ["model.safetensors", "config.json"])
    except Exception as error:  # The hub client and its HTTP library share no base class.
        reason = str(error).strip().partition("\n")[0]
        raise InpaintlabError(f"{source} is not in the Hub's cache and could not be downloaded ({reason})") from error


def _download(name: str) -> Path:
    if name in HUB_MODELS:
        filenames = ["model.safetensors", "config.json"] if name == "dinov2" else ["model.safetensors"]
        return _hub_snapshot(HUB_MODELS[name], HUB_REVISIONS.get(name, "main"), filenames) / filenames[0]

    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3
    from torchvision.models import AlexNet_Weights

    url = {"inception": URL_INCEPTION_V3, "alexnet": AlexNet_Weights.IMAGENET1K_V1.url}[name]
    path = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rpartition("-")[2])
    return path


def _hub_snapshot(repository: str, revision: str, filenames: Sequence[str]) -> Path:
    """Return the folder in the Hub's cache that holds these files. The Hub is asked only if the cache lacks one."""
    from huggingface_hub import hf_hub_download

    if cached := _cached_snapshot(repository, revision, filenames):
        return cached
    try:
        paths = [hf_hub_download(repository, filename, revision=revision) for filename in filenames]
    except Exception:
        if not (cached := _cached_snapshot(repository, "main", filenames)):  # What releases without a pin downloaded.
            raise
        log.warning(f"{repository} could not be downloaded at {revision[:8]}, so the cached {cached.name[:8]} is used.")
        return cached
    return Path(paths[0]).parent


def _cached_snapshot(repository: str, revision: str, filenames: Sequence[str]) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    paths = [try_to_load_from_cache(repository, filename, revision=revision) for filename in filenames]
    return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None


def load_part(network: nn.Module, path: Path, name: str) -> None:
    """Loads and freezes `network`. The file may hold more, such as a classifier, but not less."""
    # Older files do not count the batches that their normalisation has seen.
    counters = {key: torch.tensor(0) for key in network.state_dict() if key.endswith(".num_batches_tracked")}
    tensors = counters | read_state_dict(path)
    for key, own in network.state_dict().items():
        if key not in tensors or tensors[key].shape != own.shape:
            raise InpaintlabError(f"{path} does not hold {name} weights: {key} is missing or has another shape")
    network.load_state_dict({key: tensors[key].float().clone() for key in network.state_dict()}, assign=True)
    network.requires_grad_(False).eval()


def layers_up_to(wanted: Collection[str], known: list[str], name: str) -> list[str]:
    """Those that must be built to reach all that are wanted."""
    if unknown := set(wanted) - set(known):
        raise InpaintlabError(f"{name} has no layer {', '.join(sorted(unknown))}. It has {', '.join(known)}.")
    return known[: 1 + max(map(known.index, wanted))]


def weights_id(network: nn.Module) -> str:
    """Identifies the values, whatever file they came from."""
    summary = hashlib.sha256()
    for tensor in network.state_dict().values():
        summary.update(tensor.cpu().contiguous().numpy().tobytes())
    return summary.hexdigest()[:16]


class ImageNetInput(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(IMAGENET_STD).view(3, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return ((image - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
