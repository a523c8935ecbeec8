"""The keys that each command takes, with their types and ranges. conf/ has the defaults and meanings.

A key decides a run's result unless it is marked `Operational`. Give a new deciding key a default here, equal to what
the code did before it: at that value it renames no cell and blocks no resume. In a component, that default is null.
"""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from inpaintlab.components import Component
from inpaintlab.config.fields import (
    NESTED_TEXT,
    OPERATIONAL,
    Band,
    ImageSize,
    Input,
    Label,
    Metric,
    Names,
    Operational,
    Output,
    Pretrained,
    Several,
    Text,
    Weights,
)
from inpaintlab.config.loggers import logger_components, require_only_wandb
from inpaintlab.config.trainer_options import check_options
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.sizes import sides
from inpaintlab.metrics import names

LABELLED_GROUPS = ("model", "size", "recipe", "dataset", "mask")  # With `ablation`, the keys of `labels`.
# Stands for `${hydra:runtime.output_dir}` until the folder, which is named after the settings, is known.
OWN_FOLDER = "/<own folder>"
MAX_BATCH_SIZE, MAX_LOCAL_PIXELS = 16_384, 2**30


def _check_loggers(logger: dict[str, Any]) -> dict[str, Any]:
    logger_components(logger)
    return logger


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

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
    masks: dict[str, Component]
    bands: list[Band]
    metrics: Annotated[list[Metric], Field(min_length=1)]
    extra_metrics: dict[Annotated[str, AfterValidator(_metric_name)], ExtraMetric] | None = None
    composited: bool
    seed: NonNegativeInt
    # Derived: the masks that belong to the images, which stand in for masks that the user has not chosen.
    own_masks: Component | Literal["of the run", "of the dataset"] | None = None

    @property
    def all_metrics(self) -> list[str]:
        return [*self.metrics, *(self.extra_metrics or ())]


class GpuCluster(Strict):
    """The settings of `cluster=gpus`."""

    name: Literal["gpus"]
    cells_per_gpu: Annotated[int, Field(gt=0, le=64)]


def _cluster(value: Any) -> Any:
    return GpuCluster.model_validate(value) if isinstance(value, dict) else value


class Common(Strict):
    accelerator: Operational[Literal["auto", "cpu", "cuda"]]
    devices: Operational[Annotated[int, Field(gt=0, le=256)]]
    nodes: Operational[PositiveInt]
    workers: Operational[Annotated[int, Field(ge=0, le=256)] | None]
    hang_minutes: Operational[Annotated[float, Field(gt=0, le=120)] | None] = 10
    runs: Operational[Annotated[str, Text.OUTPUT]]
    allow_class: Operational[str | list[str] | None]
    pretrained: Operational[Pretrained]
    cluster: Operational[Annotated[str | GpuCluster, BeforeValidator(_cluster)]]
    restart: Operational[bool]
    allow_large_holes: Operational[bool]
    protocol: Protocol
    batch_size: PositiveInt

    @property
    def world_size(self) -> int:
        return self.devices * self.nodes


class Term(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    weight: NonNegativeFloat

    @property
    def component(self) -> Component:
        return self.model_extra or {}


class Adversarial(Strict):
    loss: Component
    weight: NonNegativeFloat
    r1_gamma: NonNegativeFloat
    r1_every: PositiveInt
    ramp: PositiveInt | None = None  # The weight grows with the root of the step, and is whole from this one on.
    r1_of: Literal["mean", "sum"] | None = None


class Learning(Strict):
    """The settings that a training step needs. A checkpoint holds them as its hyperparameters."""

    model: Component
    prefill: Component | None = None
    losses: dict[str, Term]
    optimizer: Component
    discriminator: Component | None = None
    discriminator_optimizer: Component | None = None
    discriminator_augment: dict[str, Any] | None = None
    adversarial: Adversarial | None = None
    schedule: Component | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    image_size: ImageSize
    vgg: Literal["vgg16", "vgg19"]
    composited: bool
    ema_half_life: NonNegativeFloat
    clip_norm: PositiveFloat | None
    freeze: Names = []
    sums_stages: Operational[bool] = False  # Set by `migrate.py`, for runs that began with that loss.
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    compile: Operational[Literal["auto", True, False]]
    cuda_graphs: Operational[Literal["auto", True, False]] = "auto"
    micro_batch_size: Operational[PositiveInt | None]
    activation_checkpointing: Operational[bool]
    batch_size: PositiveInt
    pretrained: Operational[Pretrained]

    @property
    def is_adversarial(self) -> bool:
        return bool(self.adversarial and self.adversarial.weight)

    @property
    def generator(self) -> Component:
        """The model, inside its pre-fill if it has one."""
        return self.prefill | {"network": self.model} if self.prefill else self.model


class Train(Learning, Common):
    labels: Operational[dict[str, str | None]]
    size: dict[str, Any]
    dataset: Component
    mask: Component
    trainer: Operational[Annotated[dict[str, Any], AfterValidator(check_options)]] = Field(default_factory=dict)
    callbacks: Operational[dict[str, Component | None]] = Field(default_factory=dict)
    logger: Operational[Annotated[dict[str, Any], AfterValidator(_check_loggers)]] = Field(default_factory=dict)
    run_dir: Operational[Output]
    study: Operational[Label]
    name: Operational[Label] = None
    notes: Operational[Annotated[str | None, Text.PROSE]] = None
    init_from: Weights
    init_only: Names = []
    init_strict: bool = True
    init_keep: Several[Literal["discriminator", "optimizers"]] = []
    augment: dict[str, Any] | None = None
    crop: Literal["resized", "native"] = "resized"
    zoom: Annotated[float, Field(ge=1, le=16)]
    flip: bool
    max_unreadable: Operational[NonNegativeInt | None]
    allow_changed_data: Operational[bool]
    allow_changed_code: Operational[bool]
    steps: Operational[PositiveInt]
    epochs: Operational[PositiveFloat | None] = None
    deterministic: Operational[bool]
    log_every: Operational[PositiveInt | None]
    val_every: Operational[PositiveInt]
    val_images: PositiveInt | None
    test_images: PositiveInt | None
    monitor: str
    checkpoint_every: Operational[PositiveInt]
    checkpoint_minutes: Operational[PositiveFloat]
    keep_checkpoints: Operational[NonNegativeInt]

    @property
    def folder(self) -> Path:
        return Path(self.run_dir or self.runs)

    @property
    def metric(self) -> str:
        """The metric by which a sweeper judges the job."""
        return self.monitor

    @property
    def is_dev_run(self) -> bool:
        """Whether it only tries a few steps, and leaves its folder alone."""
        return bool(self.trainer.get("fast_dev_run"))

    @property
    def max_time(self) -> Any:
        return self.trainer.get("max_time")

    @property
    def shows_progress(self) -> bool:
        return self.trainer.get("enable_progress_bar") is not False

    @property
    def model_name(self) -> str:
        return str(self.labels["model"])

    @property
    def recipe_name(self) -> str:
        return str(self.labels["recipe"])

    @property
    def mask_name(self) -> str:
        return str(self.labels["mask"])

    def require_consistent(self) -> None:
        if not self.is_adversarial and not any(term.weight for term in self.losses.values()):
            raise ValueError("every loss has weight 0, so there is nothing to learn")
        if not self.protocol.masks:
            raise ValueError("protocol.masks names no masks")
        if self.monitor not in (known := [*names.ALL, *(self.protocol.extra_metrics or ())]):
            raise ValueError(f"monitor={self.monitor} is not one of {', '.join(known)}")
        if not self.init_from and (self.init_only or self.init_keep or not self.init_strict):
            raise ValueError("init_only, init_strict and init_keep say how init_from is loaded, and that is not set")
        if self.crop == "native" and self.zoom != 1:
            raise ValueError("crop=native takes crops that are not resized, so it cannot have a zoom")
        needs_discriminator = {
            "discriminator_augment": any((self.discriminator_augment or {}).values()),
            "adversarial": self.is_adversarial,
            "discriminator_optimizer": self.discriminator_optimizer,
        }
        for key, is_set in needs_discriminator.items():
            if is_set and not self.discriminator:
                raise ValueError(f"{key} needs a recipe with a discriminator")
        if self.discriminator and not self.adversarial:
            raise ValueError("discriminator needs a recipe with an adversarial loss")
        if self.batch_size > MAX_BATCH_SIZE:
            raise ValueError(f"batch_size={self.batch_size} is over the limit of {MAX_BATCH_SIZE:,}")
        if self.batch_size // self.world_size * math.prod(sides(self.image_size)) > MAX_LOCAL_PIXELS:
            raise ValueError(f"batch_size={self.batch_size} is over the limit of {MAX_LOCAL_PIXELS:,} pixels a device")
        if self.batch_size % self.world_size:
            below = self.batch_size - self.batch_size % self.world_size
            nearest = " or ".join(f"batch_size={size}" for size in (below, below + self.world_size) if size)
            raise ValueError(
                f"batch_size={self.batch_size} is the total over all {self.world_size} devices, so it must be a "
                f"multiple of that. Use {nearest}."
            )


class Check(Train):
    check_images: Operational[PositiveInt | None]


class Benchmark(Train):
    against: list[str]
    against_masks: list[str]
    parts: list[Literal["inference", "backward", "step", "loader"]]
    repeats: PositiveInt
    output: Operational[Output]


class Evaluate(Common):
    dataset: Component | None = None
    checkpoint: Weights
    predictions: Input
    baseline: Literal["telea", "navier_stokes", "mean"] | None
    name: Label
    images: Input
    masks: Input
    hole: Literal["white", "black", "opaque", "transparent"]
    labels: list[int | str] | int | str | None = None
    pair: str | None = None
    value_range: list[int] | None = None
    image_size: ImageSize | None
    max_images: PositiveInt | None
    write_inputs: bool
    logger: Operational[Annotated[dict[str, Any], AfterValidator(require_only_wandb)]] = Field(default_factory=dict)
    output: Operational[Output]

    @property
    def folder(self) -> Path:
        return Path(self.output or self.runs)

    @property
    def metric(self) -> str:
        """The metric by which a sweeper judges the job."""
        return self.protocol.metrics[0]

    @property
    def source(self) -> str | None:
        """What is scored, or None if only the inputs are written."""
        return self.checkpoint or self.predictions or self.baseline

    def require_consistent(self) -> None:
        sources = sum(source is not None for source in (self.checkpoint, self.predictions, self.baseline))
        if sources > 1 or not (sources or self.write_inputs):
            raise ValueError("name exactly one of checkpoint, predictions and baseline, or set write_inputs=true")
        if (self.images and self.dataset) or not (self.images or self.dataset or self.checkpoint):
            raise ValueError("name the originals with either images=DIR or dataset=NAME")
        if not self.masks and (self.hole != "white" or self.labels is not None or self.pair):
            raise ValueError("hole, labels and pair say how masks=DIR is read, and that is not set")
        if not self.masks and not self.protocol.masks:
            raise ValueError("protocol.masks names no masks")


Schema = TypeVar("Schema", bound=Strict)


def text_kind(key: str) -> Text | None:
    """How the schema marks a dotted key, if it does."""
    fields = (schema.model_fields.get(key) for schema in (Train, Evaluate))
    marks = (mark for field in fields if field for mark in field.metadata if isinstance(mark, Text))
    return next(marks, NESTED_TEXT.get(key))


def is_operational(key: str, schema: type[Common] = Train) -> bool:
    """Whether a dotted key only says where, how fast or for how long a job goes."""
    field = schema.model_fields.get(key.partition(".")[0])
    return field is None or OPERATIONAL in field.metadata


def validate(schema: type[Schema], settings: dict[str, Any]) -> Schema:
    """The typed settings of a new job. An error names the first key that is wrong."""
    try:
        typed = schema.model_validate(settings)
        typed.require_consistent()
    except ValidationError as error:
        raise InpaintlabError(first_problem(error)) from error
    except ValueError as error:
        raise InpaintlabError(f"Settings: {error}") from error
    return typed


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"Unknown key {key}"
    where = f"{key} is not set" if problem["type"] == "missing" else f"{key}={problem['input']}"
    return f"{where}: {problem['msg'].removeprefix('Value error, ')}"
