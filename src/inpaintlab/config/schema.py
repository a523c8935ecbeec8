"""The keys that each command takes, with their types and ranges. conf/ has the defaults and meanings.

A key decides a run's result unless it is marked `Operational`. Give a new deciding key a default here, equal to what
the code did before it: at that value it renames no cell and blocks no resume. In a part, that default is null.
"""

from typing import Annotated, Any, Literal, Self, TypeVar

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
    TypeAdapter,
    ValidationError,
    model_validator,
)

from inpaintlab.config.loggers import logger_parts, require_only_wandb
from inpaintlab.config.trainer_options import check_options
from inpaintlab.errors import InpaintlabError
from inpaintlab.metrics import names

Part = dict[str, Any]  # `_target_` and its arguments
Metric = Literal[names.ALL]  # type: ignore[valid-type]
Network = Literal["vgg16", "vgg19", "alexnet", "resnet18", "resnet50", "resnet50_ade20k", "inception", "dinov2"]
Pretrained = dict[Network, str | None]
Ratio = Annotated[float, Field(ge=0, le=1)]

SIDES = TypeAdapter(list[Annotated[int, Field(ge=16, le=4096)]])

Value = TypeVar("Value")
OPERATIONAL = object()
Operational = Annotated[Value, OPERATIONAL]  # Says where, how fast or for how long a job goes.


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


ImageSize = Annotated[int | list[int], BeforeValidator(_image_size)]
Names = Annotated[list[str], BeforeValidator(_texts), BeforeValidator(_listed)]


def _check_loggers(logger: dict[str, Any]) -> dict[str, Any]:
    logger_parts(logger)
    return logger


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class ExtraMetric(BaseModel):
    model_config = ConfigDict(extra="allow")
    higher_is_better: bool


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
    masks: dict[str, Part]
    bands: list[Annotated[list[Ratio], Field(min_length=2, max_length=2), AfterValidator(_rising)]]
    metrics: Annotated[list[Metric], Field(min_length=1)]
    extra_metrics: dict[Annotated[str, AfterValidator(_metric_name)], ExtraMetric] | None = None
    composited: bool
    seed: NonNegativeInt
    # Derived: the masks that belong to the images, which stand in for masks that the user has not chosen.
    own_masks: Part | Literal["of the run", "of the dataset"] | None = None

    @property
    def all_metrics(self) -> list[str]:
        return [*self.metrics, *(self.extra_metrics or ())]


class Common(Strict):
    accelerator: Operational[Literal["auto", "cpu", "cuda"]]
    devices: Operational[PositiveInt]
    nodes: Operational[PositiveInt]
    workers: Operational[NonNegativeInt | None]
    hang_minutes: Operational[Annotated[float, Field(gt=0, le=120)] | None] = 10
    runs: Operational[str]
    allow_class: Operational[str | list[str] | None]
    pretrained: Operational[Pretrained]
    cluster: Operational[str]
    restart: Operational[bool]
    allow_large_holes: Operational[bool]
    protocol: Protocol
    batch_size: PositiveInt


class Term(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    weight: NonNegativeFloat


class Adversarial(Strict):
    loss: Part
    weight: NonNegativeFloat
    r1_gamma: NonNegativeFloat
    r1_every: PositiveInt
    ramp: PositiveInt | None = None  # The weight grows with the root of the step, and is whole from this one on.
    r1_of: Literal["mean", "sum"] | None = None


class Learning(Strict):
    """All that a step needs. A checkpoint holds these as its hyperparameters."""

    model: Part
    prefill: Part | None = None
    losses: dict[str, Term]
    optimizer: Part
    discriminator: Part | None = None
    discriminator_optimizer: Part | None = None
    discriminator_augment: dict[str, Any] | None = None
    adversarial: Adversarial | None = None
    schedule: Part | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    image_size: ImageSize
    vgg: Literal["vgg16", "vgg19"]
    composited: bool
    ema_half_life: NonNegativeFloat
    clip_norm: PositiveFloat | None
    freeze: Names = []
    sums_stages: Operational[bool] = False  # Derived: a run of format 1 goes on with the loss that it began with.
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


class Train(Learning, Common):
    labels: Operational[dict[str, str | None]]
    size: dict[str, Any]
    dataset: Part
    mask: Part
    trainer: Operational[Annotated[dict[str, Any], AfterValidator(check_options)]] = Field(default_factory=dict)
    callbacks: Operational[dict[str, Part | None]] = Field(default_factory=dict)
    logger: Operational[Annotated[dict[str, Any], AfterValidator(_check_loggers)]] = Field(default_factory=dict)
    run_dir: Operational[str | None]
    study: Operational[str | None]
    init_from: str | None
    init_only: Names = []
    init_strict: bool = True
    init_keep: Annotated[list[Literal["discriminator", "optimizers"]], BeforeValidator(_listed)] = []
    augment: dict[str, Any] | None = None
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

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.is_adversarial and not any(term.weight for term in self.losses.values()):
            raise ValueError("every loss has weight 0, so there is nothing to learn")
        if not self.protocol.masks:
            raise ValueError("protocol.masks names no masks")
        if self.monitor not in (known := [*names.ALL, *(self.protocol.extra_metrics or ())]):
            raise ValueError(f"monitor={self.monitor} is not one of {', '.join(known)}")
        if not self.init_from and (self.init_only or self.init_keep or not self.init_strict):
            raise ValueError("init_only, init_strict and init_keep say how init_from is loaded, and that is not set")
        if any((self.discriminator_augment or {}).values()) and not self.discriminator:
            raise ValueError("discriminator_augment needs a recipe with a discriminator")
        if self.batch_size % (self.devices * self.nodes):
            raise ValueError(
                f"batch_size={self.batch_size} is the total over all {self.devices * self.nodes} devices, "
                "so it must be a multiple of that"
            )
        return self


class Check(Train):
    check_images: Operational[PositiveInt | None]


class Benchmark(Train):
    against: list[str]
    against_masks: list[str]
    parts: list[Literal["inference", "backward", "step", "loader"]]
    repeats: PositiveInt
    output: Operational[str | None]


class Evaluate(Common):
    dataset: Part | None = None
    checkpoint: str | None
    predictions: str | None
    baseline: Literal["telea", "navier_stokes", "mean"] | None
    name: str | None
    images: str | None
    masks: str | None
    hole: Literal["white", "black", "opaque", "transparent"]
    labels: list[int | str] | int | str | None = None
    pair: str | None = None
    image_size: ImageSize | None
    max_images: PositiveInt | None
    write_inputs: bool
    logger: Operational[Annotated[dict[str, Any], AfterValidator(require_only_wandb)]] = Field(default_factory=dict)
    output: Operational[str | None]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sources = sum(source is not None for source in (self.checkpoint, self.predictions, self.baseline))
        if sources > 1 or not (sources or self.write_inputs):
            raise ValueError("name exactly one of checkpoint, predictions and baseline, or set write_inputs=true")
        if (self.images and self.dataset) or not (self.images or self.dataset or self.checkpoint):
            raise ValueError("name the originals with either images=DIR or dataset=NAME")
        if not self.masks and (self.hole != "white" or self.labels is not None or self.pair):
            raise ValueError("hole, labels and pair say how masks=DIR is read, and that is not set")
        if not self.masks and not self.protocol.masks:
            raise ValueError("protocol.masks names no masks")
        return self


Schema = TypeVar("Schema", bound=Strict)


def validate(schema: type[Schema], settings: dict[str, Any]) -> Schema:
    try:
        return schema.model_validate(settings)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            raise InpaintlabError(f"Unknown key {key}") from error
        where = (
            f"{key} is not set" if problem["type"] == "missing" else f"{key}={problem['input']}" if key else "Settings"
        )
        raise InpaintlabError(f"{where}: {problem['msg'].removeprefix('Value error, ')}") from error
