"""`inpaintlab.load`: a trained model that takes photos as they come."""

import warnings
from pathlib import Path
from typing import Any, overload

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.arrays import read_mask, to_numpy
from inpaintlab.images.decoding import size_text
from inpaintlab.images.depth import WHITE, is_cut_to_8_bits, is_garbled_by_pillow, rescaled
from inpaintlab.images.formats import MAX_PIXELS
from inpaintlab.images.holes import Hole
from inpaintlab.images.mask_rule import Labels, MaskRule
from inpaintlab.images.value_range import ValueRange, checked_range
from inpaintlab.inference.filling import Filler
from inpaintlab.inference.openvino_graph import OpenVINOGraph
from inpaintlab.inference.photo import Photo, colour_of
from inpaintlab.inference.weights import is_graph, read_weights
from inpaintlab.layers.gpu import require_working
from inpaintlab.layers.precision import resolve_precision
from inpaintlab.masks.combining import hole_ratio
from inpaintlab.storage.trust import Allowed

NEARLY_FULL = 0.8


def load(
    run: str | Path,
    device: str | torch.device = "cpu",
    precision: str = "fp32",
    compile: bool = False,
    allow_class: Allowed = None,
    seed: int = 0,
    max_size: int | None = None,
    runtime: str | None = None,
) -> "Inpainter":
    """A trained model, ready to fill photos.

    Args:
        run: a run folder, a checkpoint, a weights file, an exported graph or a Hugging Face repository.
        device, precision, compile: as `predict`'s options.
        allow_class: the class, or a list of those, from outside inpaintlab that the file may build.
        seed: of the noise, for a generator that draws any.
        max_size: the longest side at which the generator is run. By default the model says how far it holds up.
        runtime: what runs an exported graph: `onnxruntime`, which is the default, or `openvino`.
    """
    if is_graph(run):
        others = {"device": device, "precision": precision, "compile": compile, "allow_class": allow_class or None}
        return _load_graph(Path(run).expanduser(), runtime, max_size, others | {"seed": seed})
    if runtime:
        raise InpaintlabError(f"The runtime {runtime} takes an .onnx file. `inpaintlab export` writes one.")
    if seed < 0:
        raise InpaintlabError(f"seed must be 0 or more, not {seed}")
    try:
        place = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if device == "auto" else device)
        torch.empty(0, device=place)
    except (RuntimeError, AssertionError) as error:
        raise InpaintlabError(f"The device {device} cannot be used: {str(error).splitlines()[0]}") from error
    require_working(place)
    precision = resolve_precision(precision, place)
    weights = read_weights(run)
    generator, size = weights.build(allow_class, place), weights.architecture.image_size
    return Inpainter(Filler(generator, size, place, precision, compile, seed, max_size))


def _load_graph(path: Path, runtime: str | None, max_size: int | None, options: dict[str, Any]) -> "Inpainter":
    usual = {"device": ("cpu", "auto", torch.device("cpu")), "precision": ("fp32", "auto")}
    if asked := [name for name, value in options.items() if value not in usual.get(name, (None, 0))]:
        raise InpaintlabError(f"{path} runs as it was exported, and on the CPU. Leave out {', '.join(asked)}.")
    if runtime not in (None, "onnxruntime", "openvino"):
        raise InpaintlabError(f"runtime is onnxruntime or openvino, not {runtime!r}")
    from inpaintlab.inference.onnx_graph import read_graph

    graph = read_graph(path)
    if max_size is not None and not graph.takes_any_size:
        raise InpaintlabError(f"{path} runs at the size that it was exported for. Leave out max_size.")
    generator = OpenVINOGraph(path.read_bytes(), graph) if runtime == "openvino" else graph
    return Inpainter(Filler(generator, graph.size, torch.device("cpu"), max_size=max_size))


class Inpainter:
    """Pixels outside the hole come back bit for bit, and pixels inside it never affect the result."""

    def __init__(self, filler: Filler) -> None:
        self.filler = filler
        self.generator, self.image_size = filler.generator, filler.size

    @overload
    def __call__[Picture: (Image.Image, np.ndarray, torch.Tensor)](
        self,
        image: Picture,
        mask: Any,
        hole: str = ...,
        dilate: int = ...,
        labels: Labels = ...,
        value_range: ValueRange = ...,
    ) -> Picture: ...

    @overload
    def __call__(
        self,
        image: str | Path,
        mask: Any,
        hole: str = ...,
        dilate: int = ...,
        labels: Labels = ...,
        value_range: ValueRange = ...,
    ) -> Image.Image | NDArray: ...

    def __call__(
        self,
        image: Any,
        mask: Any,
        hole: str = "white",
        dilate: int = 0,
        labels: Labels = None,
        value_range: ValueRange = None,
    ) -> Any:
        """Returns the same kind of picture. A path gives a PIL image or, for deep colour, a uint16 array.

        Arrays are (H, W) or (H, W, C), and tensors (H, W) or (C, H, W). A batch of either is (B, C, H, W) or
        (B, H, W, C). Values are uint8, uint16, or floats in [0, 1]. A mask is any of these, and may serve a batch.
        `hole` and `labels` say what in the mask is the hole, as `predict`'s options do.
        `value_range` names the values that stand for black and white in a picture of more than 8 bits.
        """
        rule, value_range = MaskRule.of(hole, labels), checked_range(value_range)
        if isinstance(image, str | Path | Image.Image):
            photo = _photo_of(image) if isinstance(image, Image.Image) else Photo.read(Path(image))
            gap = open_hole(read_mask(mask, rule), photo.pixels, photo.mode.endswith("A"), dilate)
            self._fill(photo.jobs(gap), photo.bits, value_range)
            if isinstance(image, Image.Image) and 8 < photo.bits < 16:  # Pillow holds a 12-bit TIFF as 0 to 4095.
                photo.pixels[:] = rescaled(photo.pixels, WHITE, 2**photo.bits - 1)
            return photo.image() if photo.fits_pillow() else photo.stored()
        is_tensor = isinstance(image, torch.Tensor)
        if not (is_tensor or isinstance(image, np.ndarray)) or not 2 <= image.ndim <= 4:
            raise InpaintlabError("An image is a path, a PIL image, or an array or a tensor of 2 to 4 dimensions")
        values = (to_numpy(image) if is_tensor else image).copy()
        batch = values[None, ..., None] if values.ndim == 2 else values[(None,) * (4 - values.ndim)]
        if values.ndim > 2 and batch.shape[1] <= 4 and (is_tensor or (values.ndim == 4 and batch.shape[3] > 4)):
            batch = np.moveaxis(batch, 1, -1)
        one_each = image.ndim == 4 and getattr(mask, "ndim", 0) > 2 and len(mask) == len(batch)
        masks = list(mask) if one_each else [mask] * len(batch)
        if is_tensor and batch.shape[1:] == values.shape[-3:]:  # Its channels come last, as those of its masks may.
            masks = [each[..., 0] if np.shape(each) == (*batch.shape[1:3], 1) else each for each in masks]
        self._fill_arrays(list(batch), masks, rule, dilate, value_range)
        return torch.from_numpy(values).to(image.device, image.dtype) if is_tensor else values

    def _fill_arrays(
        self, arrays: list[NDArray], masks: list[Any], rule: MaskRule, dilate: int, value_range: ValueRange
    ) -> None:
        jobs = []
        for pixels, mask in zip(arrays, masks):
            if not 1 <= pixels.shape[2] <= 4 or not pixels.size:
                raise InpaintlabError(
                    f"Expected (H, W, C) arrays or (C, H, W) tensors of 1 to 4 channels: {pixels.shape}"
                )
            if pixels.dtype not in (np.uint8, np.uint16) and pixels.dtype.kind != "f":
                raise InpaintlabError(f"An image holds uint8, uint16 or floats, not {pixels.dtype}")
            _require_size(pixels.shape)
            gap, colour = open_hole(read_mask(mask, rule), pixels, pixels.shape[2] in (2, 4), dilate), colour_of(pixels)
            if colour.dtype.kind == "f" and (~((colour >= -0.05) & (colour <= 1.05)).all(2) & ~gap).any():
                raise InpaintlabError("A float image's known pixels must lie in [0, 1]")
            jobs.append((colour, gap))
        self._fill(jobs, 16, value_range)

    def _fill(self, jobs: list[tuple[NDArray, Hole]], bits: int, value_range: ValueRange) -> None:
        try:
            self.filler.fill_within(jobs, bits, value_range)
        except ValueError as error:
            raise InpaintlabError(f"Cannot fill this image: {error}") from error


def _photo_of(image: Image.Image) -> Photo:
    _require_size(image.size)
    try:
        if is_cut_to_8_bits(image) or is_garbled_by_pillow(image):
            raise ValueError("Pillow cannot hold its 16-bit colour, alpha or planes; pass its path, or a uint16 array")
        return Photo.of(image)
    except (ValueError, OSError) as error:
        raise InpaintlabError(f"Cannot fill this image: {error}") from error


def _require_size(shape: tuple[int, ...]) -> None:
    if shape[0] * shape[1] > MAX_PIXELS:
        raise InpaintlabError(f"The image is over the limit of {MAX_PIXELS:,} pixels")


def open_hole(
    hole: Hole,
    pixels: NDArray,
    has_alpha: bool,
    dilate: int,
    mask_name: object = "the mask",
    name: object = "the image",
) -> Hole:
    """Check a hole against its photo and widen it by `dilate` pixels each way.

    If the photo was erased there, its pixels are made opaque, or the fill could not be seen.
    """
    if hole.shape != pixels.shape[:2]:
        raise InpaintlabError(f"{mask_name} is {size_text(hole.shape)}, but {name} is {size_text(pixels.shape)}")
    if dilate < 0:
        raise InpaintlabError(f"dilate must be 0 or more, not {dilate}")
    if (ratio := hole_ratio(hole)) > NEARLY_FULL:
        message = f"{mask_name} makes {ratio:.0%} of {name} a hole. Is its polarity inverted? See --hole."
        warnings.warn(message, stacklevel=3)
    white = np.iinfo(pixels.dtype).max if pixels.dtype.kind == "u" else 1
    was_erased = has_alpha and ratio and (alpha := pixels[..., -1][hole]).min() == 0 and alpha.max() <= white / 2
    hole = np.ascontiguousarray(hole)
    if dilate and ratio:  # The time of a distance transform does not grow with the radius.
        hole = cv2.distanceTransform((~hole).view(np.uint8), cv2.DIST_C, 3) <= dilate
    if was_erased:
        pixels[..., -1][hole] = white
    return hole
