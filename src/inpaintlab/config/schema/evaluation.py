"""The settings of `evaluate`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    PositiveInt,
)

from inpaintlab.components import Component, target_of
from inpaintlab.config.fields import (
    Baseline,
    Choosable,
    ImageSize,
    Input,
    Label,
    Operational,
    Output,
    Weights,
)
from inpaintlab.config.loggers import require_only_wandb
from inpaintlab.config.schema.common import Common


class Evaluate(Common):
    dataset: Component | None = None
    """Score this dataset's validation images."""
    checkpoint: Weights
    """What to score: a run folder, a checkpoint, a weights file, an exported graph or big-lama."""
    predictions: Input
    """What to score: a folder of another model's outputs, named like the images."""
    baseline: Baseline | None
    """What to score: `biharmonic`, `telea`, `navier_stokes` or `mean`."""
    inpainter: Choosable = None
    """What to score: a function of an image and a mask, named in `inpainter._target_`."""
    name: Label
    """The result's row in a report. Results with one name count as its seeds."""
    images: Input
    """Score exactly this folder or list. By default a run is scored on its own validation images."""
    masks: Input
    """A folder or list of the photos' own masks, in place of the protocol's."""
    merge: bool = False
    """Join each photo's masks into one hole."""
    clean: Input = None
    """The same photos without their objects. Fills are then compared with these."""
    hole: Literal["white", "black", "opaque", "transparent"]
    """Which part of those masks is the hole: `white`, `black`, `opaque` or `transparent`."""
    labels: list[int | str] | int | str | None = None
    """Only these label numbers or colours are the hole, such as [15,60]."""
    pair: str | None = None
    """The pattern for masks that are not named like their photos, such as 'test*:mask*'."""
    value_range: list[int] | None = None
    """The values of black and white in photos of more than 8 bits. By default they are the run's."""
    image_size: ImageSize | None
    """By default it is the model's size, or else 256 for a dataset, or else each image's own."""
    max_images: PositiveInt | None
    """Score only this many images."""
    write_inputs: bool
    """Also write the images, the masked images and the masks, so that another program can take the test."""
    logger: Operational[Annotated[dict[str, Any], AfterValidator(require_only_wandb)]] = Field(default_factory=dict)
    """With `wandb`, the scores are sent to W&B."""
    output: Operational[Output]
    """The results' folder or, in a sweep, the cells' parent. By default it is named after the settings."""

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
        return self.checkpoint or self.predictions or self.baseline or target_of(self.inpainter)

    def require_consistent(self) -> None:
        sources = sum(
            source is not None for source in (self.checkpoint, self.predictions, self.baseline, self.inpainter)
        )
        if sources > 1 or not (sources or self.write_inputs):
            raise ValueError(
                "name exactly one of checkpoint, predictions, baseline and inpainter, or set write_inputs=true"
            )
        if (self.images and self.dataset) or not (self.images or self.dataset or self.checkpoint):
            raise ValueError("name the originals with either images=DIR or dataset=NAME")
        if not self.masks and (self.hole != "white" or self.labels is not None or self.pair or self.merge):
            raise ValueError("hole, labels, pair and merge say how masks=DIR is read, and that is not set")
        if self.clean and not (self.images and self.masks):
            raise ValueError("clean=DIR holds the photos without their objects, so it needs images=DIR and masks=DIR")
        if not self.masks and not self.protocol.masks:
            raise ValueError("protocol.masks names no masks")
