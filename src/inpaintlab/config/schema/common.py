"""The settings that training and evaluation share."""

from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
)

from inpaintlab.components import Component
from inpaintlab.config.fields import (
    Band,
    Metric,
    Operational,
    Pretrained,
    Text,
)
from inpaintlab.metrics import names


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True)

    def require_consistent(self) -> None:
        """Raise ValueError if the settings do not fit together. Stored ones are not asked: rules may have changed."""


class ExtraMetric(BaseModel):
    model_config = ConfigDict(extra="allow")
    higher_is_better: bool

    @property
    def component(self) -> Component:
        return self.model_extra or {}


def _metric_name(name: str) -> str:
    if (
        not name.isidentifier()
        or name in (*names.ALL, *names.COLUMNS, *names.DISTRIBUTION.values())
        or name.startswith("fd_dinov2")
    ):
        raise ValueError("a metric's name is one word that no built-in metric or column has")
    return name


class Protocol(Strict):
    name: str
    """The protocol's name in results and reports."""
    masks: dict[str, Component]
    """The sets of masks under which each image is scored, such as [small,large]."""
    bands: list[Band]
    """Ranges of the hole's share of the image, each of which is also reported by itself."""
    metrics: Annotated[list[Metric], Field(min_length=1)]
    """The built-in metrics to compute."""
    extra_metrics: dict[Annotated[str, AfterValidator(_metric_name)], ExtraMetric] | None = None
    """Metrics of your own, each with a `_target_` and `higher_is_better`."""
    composited: bool
    """Whether the known pixels are pasted back before scoring."""
    seed: NonNegativeInt
    """The seed of the test's masks."""
    # Derived: the masks that belong to the images, which stand in for masks that the user has not chosen.
    own_masks: Component | Literal["of the run", "of the dataset"] | None = None

    @property
    def all_metrics(self) -> list[str]:
        return [*self.metrics, *(self.extra_metrics or ())]


class GpuCluster(Strict):
    """The settings of `cluster=gpus`."""

    name: Literal["gpus"]
    cells_per_gpu: Annotated[int, Field(gt=0, le=64)]
    """How many cells share each GPU under `cluster=gpus`."""


def _cluster(value: Any) -> Any:
    return GpuCluster.model_validate(value) if isinstance(value, dict) else value


class Common(Strict):
    accelerator: Operational[Literal["auto", "cpu", "cuda"]]
    """`cpu`, `cuda`, or `auto` for a GPU if there is one."""
    devices: Operational[Annotated[int, Field(gt=0, le=256)]]
    """The number of GPUs, or of CPU processes, on each node."""
    nodes: Operational[PositiveInt]
    """The number of machines."""
    workers: Operational[Annotated[int, Field(ge=0, le=256)] | None]
    """Loader processes for each device. By default a GPU gets up to 8 and a CPU none."""
    hang_minutes: Operational[Annotated[float, Field(gt=0, le=120)] | None] = 10
    """A job that finishes no batch for this long is ended. With null, none is."""
    runs: Operational[Annotated[str, Text.OUTPUT]]
    """The folder in which jobs without a folder of their own get one."""
    allow_class: Operational[str | list[str] | None]
    """The classes of your own that a stored file may build."""
    pretrained: Operational[Pretrained]
    """A file for each pretrained network that is not to be downloaded, as in `pretrained.vgg16=FILE`."""
    cluster: Operational[Annotated[str | GpuCluster, BeforeValidator(_cluster)]]
    """Where the cells run: here one after another, side by side on this machine, or on SLURM."""
    restart: Operational[bool]
    """Set aside the run or the results in the folder, and begin again."""
    allow_large_holes: Operational[bool]
    """Accept mask files that look inverted, as those for outpainting do."""
    protocol: Protocol
    """The test: its masks and its metrics."""
    batch_size: PositiveInt
    """Images in a batch. In training it is the total over all devices, and each recipe sets it."""

    @property
    def world_size(self) -> int:
        return self.devices * self.nodes
