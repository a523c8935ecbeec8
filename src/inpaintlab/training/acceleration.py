"""What `precision`, `compile` and `cuda_graphs` come to on a device."""

from dataclasses import dataclass

import torch

from inpaintlab.config.schema import Learning
from inpaintlab.config.settings import targets_of
from inpaintlab.errors import InpaintlabError
from inpaintlab.layers.precision import resolve_precision

COMPILE_PAYS_FROM = 1000  # steps


@dataclass(frozen=True)
class Acceleration:
    precision: str
    compile: bool
    cuda_graphs: bool

    @staticmethod
    def of(settings: Learning, device: torch.device, steps: int, is_watched: bool = False) -> "Acceleration":
        """`is_watched` says that some hook wants to see each backward pass, which a replay would hide."""
        on_gpu = device.type == "cuda"
        if settings.cuda_graphs is True and not on_gpu:
            raise InpaintlabError("cuda_graphs=true needs a GPU")
        if settings.cuda_graphs is True and is_watched:
            raise InpaintlabError("cuda_graphs=true would hide the backward passes from a callback or detect_anomaly")
        if settings.cuda_graphs is True and any((settings.discriminator_augment or {}).values()):
            raise InpaintlabError("cuda_graphs=true would replay one draw of discriminator_augment in every step")
        # A replay skips all Python, so a part that counts its calls or draws from NumPy would be silently wrong.
        parts = {"model", "discriminator", "discriminator_augment", "adversarial", "losses"}
        classes = targets_of(settings.model_dump(include=parts))
        can_replay = on_gpu and not is_watched and all(name.startswith("inpaintlab.") for name in classes)
        return Acceleration(
            resolve_precision(settings.precision, device),
            on_gpu and steps >= COMPILE_PAYS_FROM if settings.compile == "auto" else bool(settings.compile),
            can_replay if settings.cuda_graphs == "auto" else bool(settings.cuda_graphs),
        )
