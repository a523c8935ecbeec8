"""The settings of `train`, `check` and `benchmark`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from inpaintlab.components import Component
from inpaintlab.config.fields import (
    Choosable,
    ImageSize,
    Label,
    Names,
    Operational,
    Output,
    Pretrained,
    Several,
    Text,
    Weights,
)
from inpaintlab.config.loggers import logger_components
from inpaintlab.config.schema.common import Common, Strict
from inpaintlab.config.trainer_options import check_options
from inpaintlab.images.sizes import sides
from inpaintlab.metrics import names

MAX_BATCH_SIZE, MAX_LOCAL_PIXELS = 16_384, 2**30


def _check_loggers(logger: dict[str, Any]) -> dict[str, Any]:
    logger_components(logger)
    return logger


class Term(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)
    weight: NonNegativeFloat

    @property
    def component(self) -> Component:
        return self.model_extra or {}


class Adversarial(Strict):
    loss: Component
    weight: NonNegativeFloat
    """The weight of the generator's adversarial loss. With 0, no discriminator is trained."""
    r1_gamma: NonNegativeFloat = 0
    """The strength of the R1 penalty on the discriminator. With 0 there is none."""
    r1_every: PositiveInt = 16
    """R1 is computed once in this many steps, and weighted up to match."""
    ramp: PositiveInt | None = None
    """The adversarial weight grows with the root of the step, and is whole from this step on."""
    r1_of: Literal["mean", "sum"] | None = None
    """Whether R1 is taken of the `mean` of the logits, which is the default, or of their `sum`."""


class Learning(Strict):
    """The settings that a training step needs. A checkpoint holds them as its hyperparameters."""

    model: Component
    """The generator. Each model also chooses its paper's recipe."""
    module: Choosable = None
    """A subclass of `InpaintingGAN`, named in `module._target_`, for a method with a step of its own."""
    prefill: Component | None = None
    """A first fill, which the generator then corrects."""
    losses: dict[str, Term]
    """The generator's loss terms, each with a `weight`, as in `losses.l1.weight=2`."""
    optimizer: Component
    """Any torch optimiser, with `optimizer._target_`, `optimizer.lr` and its other arguments."""
    discriminator: Component | None = None
    """The discriminator, in a recipe that has one."""
    discriminator_optimizer: Component | None = None
    """What differs from `optimizer` for the discriminator."""
    discriminator_augment: dict[str, Any] | None = None
    """Differentiable augmentation of all that the discriminator sees."""
    adversarial: Adversarial | None = None
    """The adversarial loss, in a recipe that has one."""
    schedule: Component | None = None
    """How the learning rates change over the run."""
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    """The seed of the first weights, the order of the images, the crops and the masks."""
    image_size: ImageSize
    """The size of the training crops: the side of a square, or [height,width]."""
    vgg: Literal["vgg16", "vgg19"]
    """The network of the perceptual and style losses: `vgg16` or `vgg19`. Each recipe sets it."""
    composited: bool
    """Whether the losses and the discriminator see the known pixels pasted back. Each recipe sets it."""
    ema_half_life: NonNegativeFloat
    """The half-life of the generator's moving average, in images. With 0 there is none. Each recipe sets it."""
    clip_norm: PositiveFloat | None
    """The largest norm of each network's gradient. Each recipe sets it."""
    freeze: Names = []
    """Parts that are not trained, such as [encoder,discriminator.layers.0]."""
    sums_stages: Operational[bool] = False  # Set by `migrate.py`, for runs that began with that loss.
    precision: Literal["auto", "fp32", "bf16", "fp16"]
    """`fp32`, `bf16` or `fp16`. `auto` is bf16 on a GPU that has it, and otherwise fp32."""
    compile: Operational[Literal["auto", True, False]]
    """Whether to use torch.compile. `auto` does so on a GPU, for runs of 1,000 steps or more."""
    cuda_graphs: Operational[Literal["auto", True, False]] = "auto"
    """Whether to replay passes as CUDA graphs. `auto` does so unless a network, loss or callback is your own."""
    micro_batch_size: Operational[PositiveInt | None]
    """Images in one pass on each device. It halves by itself when the device runs out of memory."""
    activation_checkpointing: Operational[bool]
    """Save memory by recomputing the generator's blocks in the backward pass."""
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
    """How wide and deep the networks are."""
    dataset: Component
    """The images. Most datasets need `dataset.root=DIR`."""
    mask: Component
    """The training holes. `mask.avoid=DIR` names masks of objects that they must stay off."""
    avoided_masks: Component | None = None  # What `mask.avoid` stands for.
    trainer: Operational[Annotated[dict[str, Any], AfterValidator(check_options)]] = Field(default_factory=dict)
    """Those of the Lightning Trainer's options that suit a GAN, such as `trainer.max_time`."""
    callbacks: Operational[dict[str, Component | None]] = Field(default_factory=dict)
    """Lightning callbacks."""
    logger: Operational[Annotated[dict[str, Any], AfterValidator(_check_loggers)]] = Field(default_factory=dict)
    """Where values are logged, besides metrics.csv."""
    run_dir: Operational[Output]
    """The run's folder or, in a sweep, the cells' parent. By default it is named after the settings."""
    study: Operational[Label]
    """A name that groups runs in W&B."""
    name: Operational[Label] = None
    """A label for `status`, reports and W&B. It changes no result."""
    notes: Operational[Annotated[str | None, Text.PROSE]] = None
    """A remark, which is shown beside the name."""
    init_from: Weights
    """Weights to start from: a run folder, a checkpoint, a weights file, a plain state dict or big-lama."""
    init_key: Label = None
    """The part of a plain state dict to take if several fit, such as G."""
    init_only: Names = []
    """Load only these parts of the generator, such as [encoder,blocks.0]."""
    init_strict: bool = True
    """With false, whichever tensors fit are loaded. Otherwise all must."""
    init_keep: Several[Literal["discriminator", "optimizers"]] = []
    """With [discriminator,optimizers], these are taken over from `init_from` too."""
    augment: dict[str, Any] | None = None
    """Augmentation of the training crops."""
    crop: Literal["resized", "native"] = "resized"
    """With `resized`, photos are shrunk to `image_size` before the crop. With `native` they are not."""
    zoom: Annotated[float, Field(ge=1, le=16)]
    """Training crops are taken at a random magnification of up to this."""
    flip: bool
    """Whether half of the training crops are mirrored."""
    max_unreadable: Operational[NonNegativeInt | None]
    """How many training files may be unreadable. By default it is 1% of a large dataset or 10% of a small one."""
    allow_changed_data: Operational[bool]
    """Resume although images or masks were added, removed or replaced."""
    allow_changed_code: Operational[bool]
    """Resume although code was edited or a callback was added."""
    steps: Operational[PositiveInt]
    """The number of generator updates. Each recipe sets it."""
    epochs: Operational[PositiveFloat | None] = None
    """Sets `steps` to this many passes over the training images."""
    deterministic: Operational[bool]
    """Use only repeatable kernels on a GPU."""
    log_every: Operational[PositiveInt | None]
    """Steps between logged rows. By default it is 1 up to step 100, 10 up to step 10,000, and then 100."""
    val_every: Operational[PositiveInt]
    """Steps between validations."""
    val_images: PositiveInt | None
    """The number of images in a validation."""
    test_images: PositiveInt | None
    """The number of images in the test at the end. By default it has all validation images."""
    monitor: str
    """The validation metric that chooses best.ckpt."""
    checkpoint_every: Operational[PositiveInt]
    """Steps between checkpoints."""
    checkpoint_minutes: Operational[PositiveFloat]
    """The longest time between checkpoints."""
    keep_checkpoints: Operational[NonNegativeInt]
    """How many numbered checkpoints are kept, besides the last and the best."""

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
        if not (self.is_adversarial or self.module) and not any(term.weight for term in self.losses.values()):
            raise ValueError("every loss has weight 0, so there is nothing to learn")
        if not self.protocol.masks:
            raise ValueError("protocol.masks names no masks")
        if self.monitor not in (known := [*names.ALL, *(self.protocol.extra_metrics or ())]):
            raise ValueError(f"monitor={self.monitor} is not one of {', '.join(known)}")
        if not self.init_from and (self.init_key or self.init_only or self.init_keep or not self.init_strict):
            raise ValueError(
                "init_key, init_only, init_strict and init_keep say how init_from is loaded, and that is not set"
            )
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
    """Read at most this many training images. By default all are read."""


class Benchmark(Train):
    against: list[str]
    """Other models to time in turn with this one, uncompiled and in fp32."""
    against_masks: list[str]
    """Other mask samplers to time."""
    parts: list[Literal["inference", "backward", "step", "loader"]]
    """What to time."""
    repeats: PositiveInt
    """The number of rounds."""
    output: Operational[Output]
    """A JSON file for the results."""
