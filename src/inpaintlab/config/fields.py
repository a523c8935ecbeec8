"""The types of single settings, and the marks that say how a setting is read and whether it decides a result."""

from enum import Enum, auto
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError

from inpaintlab.components import BUILT_IN, Component
from inpaintlab.metrics import names

Metric = Literal[names.ALL]  # type: ignore[valid-type]
Network = Literal["vgg16", "vgg19", "alexnet", "resnet18", "resnet50", "resnet50_ade20k", "inception", "dinov2"]
Pretrained = dict[Network, str | None]
Baseline = Literal["biharmonic", "telea", "navier_stokes", "mean"]
Ratio = Annotated[float, Field(ge=0, le=1)]

SIDES = TypeAdapter(list[Annotated[int, Field(ge=16, le=4096)]])

Value = TypeVar("Value")
OPERATIONAL = object()
Operational = Annotated[Value, OPERATIONAL]  # Says where, how fast or for how long a job goes.


class Text(Enum):
    """Marks a setting whose value is taken as it is typed. The first three kinds are paths, and are made absolute."""

    INPUT = auto()
    WEIGHTS = auto()  # A path, or a repository on the Hub.
    OUTPUT = auto()  # Under -m, its commas separate no values.
    LABEL = auto()
    PROSE = auto()  # As for OUTPUT.


Input = Annotated[str | None, Text.INPUT]
Weights = Annotated[str | None, Text.WEIGHTS]
Output = Annotated[str | None, Text.OUTPUT]
Label = Annotated[str | None, Text.LABEL]
NESTED_TEXT = {
    **{f"dataset.{name}": Text.INPUT for built_in in BUILT_IN.values() for name in built_in.paths},
    **{f"pretrained.{name}": Text.INPUT for name in Network.__args__},  # type: ignore[attr-defined]
    "prefill.prior": Text.WEIGHTS,
    **dict.fromkeys(["mask.root", "mask.avoid.root", "protocol.mask_root"], Text.INPUT),
    **dict.fromkeys(["protocol.name", "logger.name", "logger.project", "logger.entity", "logger.group"], Text.LABEL),
    **dict.fromkeys(["hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir", "hydra.job.name"], Text.PROSE),
    **dict.fromkeys(["logger.tensorboard.save_dir", "callbacks.model_checkpoint.dirpath"], Text.PROSE),
}


def _rising(band: list[float]) -> list[float]:
    if band[0] >= band[1]:
        raise ValueError("a band is [low,high], with low below high")
    return band


def _image_size(size: Any) -> Any:
    """A square is one number, however it was typed."""
    try:
        given = SIDES.validate_python(size if isinstance(size, (list, tuple)) else [size, size])
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from error
    if len(given) != 2:
        raise ValueError("it is one side of a square, or [height,width]")
    return given[0] if given[0] == given[1] else given


def _listed(value: Any) -> Any:
    return [] if value is None else value if isinstance(value, list) else [value]


def _texts(values: list[Any]) -> list[Any]:
    return [str(value) if type(value) is int else value for value in values]  # A Sequential's layers are numbered.


def _unless_unset(component: Any) -> Any:
    if not isinstance(component, dict) or component.get("_target_"):
        return component
    if set(component) - {"_target_"}:
        raise ValueError("it has arguments and no _target_")
    return None


Choosable = Annotated[Component | None, BeforeValidator(_unless_unset)]  # conf/ has its `_target_` as null.
ImageSize = Annotated[int | list[int], BeforeValidator(_image_size)]
Band = Annotated[list[Ratio], Field(min_length=2, max_length=2), AfterValidator(_rising)]
Several = Annotated[list[Value], BeforeValidator(_listed)]  # One value may stand for a list of it.
Names = Annotated[list[str], BeforeValidator(_texts), BeforeValidator(_listed)]
