"""What the discriminator is shown: the pictures as they are, or under differentiable augmentation."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from inpaintlab.contracts import hide
from inpaintlab.errors import InpaintlabError
from inpaintlab.layers.compiling import uncompiled
from inpaintlab.layers.precision import full_precision
from inpaintlab.outputs import Scores, read_scores
from inpaintlab.randomness import seeded

STREAM = 7  # Apart from the data's.

Augment = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


class Augmentation:
    """kornia's transforms. An image's draw depends on its position in the run, and its fake gets the same."""

    def __init__(self, transforms: Sequence[nn.Module], batch_size: int, seed: int) -> None:
        from kornia.augmentation import AugmentationSequential

        try:
            self.pipeline = AugmentationSequential(*transforms, data_keys=["input", "mask"])
        except (TypeError, NotImplementedError) as error:
            raise InpaintlabError(f"discriminator_augment takes kornia's transforms: {error}") from error
        self.batch_size, self.seed, self.step = batch_size, seed, 0

    @uncompiled
    def apply(self, rows: Tensor, image: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """`rows` are the images' places in the whole batch. kornia draws for a batch, so the rest is filled in."""
        size = max(self.batch_size, len(rows))
        whole = [x.new_zeros(size, *x.shape[1:]).index_copy(0, rows, x) for x in (image.float(), mask)]
        with seeded([self.seed, STREAM, self.step], image.device), full_precision(image.device):
            image, mask = self.pipeline(*whole)
        return image[rows], (mask[rows] > 0.5).float()


class View:
    """`picture -> Scores` for one batch. The discriminator is run once for each picture.

    Attributes:
        real, masked, mask: as the discriminator sees them.
    """

    def __init__(self, discriminator: Any, image: Tensor, mask: Tensor, augment: Augment | None = None) -> None:
        self.discriminator, self._augment, self._image, self._mask = discriminator, augment, image, mask
        self.real, self.mask = augment(image, mask) if augment else (image, mask)
        self.masked = hide(self.real, self.mask)
        self._seen: list[tuple[Tensor, Scores]] = []

    def __call__(self, picture: Tensor, features: Mapping[str, Tensor] | None = None) -> Scores:
        """`features` spares a discriminator that reads a pretrained network its own pass of that."""
        for seen, scores in self._seen:
            if seen is picture:
                return scores
        shown = self.real if picture is self._image else picture
        if self._augment and picture is not self._image:
            shown = self._augment(picture, self._mask)[0]
        given = {"features": features} if features else {}
        scores = read_scores(self.discriminator(shown, self.masked, self.mask, **given))
        self._seen.append((picture, scores))
        return scores
