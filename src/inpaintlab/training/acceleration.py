"""What `precision`, `compile` and `cuda_graphs` come to on a device."""

import logging
from dataclasses import dataclass

import torch
import torch.distributed as dist

from inpaintlab.components import BUILT_IN, find_class, targets_in
from inpaintlab.config.schema import Learning
from inpaintlab.errors import InpaintlabError
from inpaintlab.layers.compiling import compiler_failure
from inpaintlab.layers.precision import resolve_precision

COMPILE_PAYS_FROM = 1000  # steps

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Acceleration:
    precision: str
    compile: bool
    cuda_graphs: bool

    @staticmethod
    def of(settings: Learning, device: torch.device, steps: int, is_watched: bool = False) -> "Acceleration":
        """Resolves each `auto` for `device`, and refuses what cannot work there. All ranks call it together.

        `is_watched` says that some hook wants to see each backward pass, which a replay would hide.
        """
        on_gpu = device.type == "cuda"
        if settings.cuda_graphs is True and not on_gpu:
            raise InpaintlabError("cuda_graphs=true needs a GPU")
        if settings.cuda_graphs is True and is_watched:
            raise InpaintlabError("cuda_graphs=true would hide the backward passes from a callback or detect_anomaly")
        if settings.cuda_graphs is True and any((settings.discriminator_augment or {}).values()):
            raise InpaintlabError("cuda_graphs=true would replay one draw of discriminator_augment in every step")
        # A replay skips all Python, so a part that counts its calls or draws from NumPy would be silently wrong.
        parts = {"module", "model", "discriminator", "discriminator_augment", "adversarial", "losses"}
        plug_ins = [target for target in targets_in(settings.model_dump(include=parts)) if target not in BUILT_IN]
        are_safe = (getattr(find_class(target), "supports_cuda_graphs", False) for target in plug_ins)
        can_replay = on_gpu and not is_watched and all(are_safe)
        return Acceleration(
            resolve_precision(settings.precision, device),
            _compiles(settings.compile, device, steps),
            can_replay if settings.cuda_graphs == "auto" else bool(settings.cuda_graphs),
        )


def wants_compiling(setting: bool | str, device: torch.device, steps: int) -> bool:
    return device.type == "cuda" and steps >= COMPILE_PAYS_FROM if setting == "auto" else bool(setting)


def _compiles(setting: bool | str, device: torch.device, steps: int) -> bool:
    if not wants_compiling(setting, device, steps):
        return False
    failure, rank = compiler_failure(device), 0
    if dist.is_initialized():  # All compile or none does, since the compiler may reorder a pass's collectives.
        failures: list[str | None] = [None] * dist.get_world_size()
        dist.all_gather_object(failures, failure)
        failure = next((f"On rank {number}, {text}" for number, text in enumerate(failures) if text), None)
        rank = dist.get_rank()
    if failure and setting != "auto":
        raise InpaintlabError(f"{failure} Set compile=false to do without it.")
    if failure and rank == 0:
        log.warning(f"{failure} The run goes on uncompiled, which is slower. compile=false skips this attempt.")
    return not failure
