"""Running a graph's wide layers in 8 bits, with ranges that are measured on the user's photos."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import CalibrationDataReader, QuantType, quant_pre_process, quantize_static
from torch import Tensor

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.contents import without_results
from inpaintlab.images.decoding import centre_crop, resize_shorter_side
from inpaintlab.images.listing import list_images
from inpaintlab.images.screening import photo_problems
from inpaintlab.images.sizes import Size, sides
from inpaintlab.inference.onnx_graph import Graph
from inpaintlab.masks import FreeForm
from inpaintlab.metrics.pixel import mean_errors, psnr

TOLERANCE = 0.05  # dB
LEAST_PHOTOS, MOST_PHOTOS = 4, 48
WIDE = 32  # Narrower layers, such as the first and the last, would lose the most and gain the least.

Sample = tuple[Tensor, Tensor]


def samples_of(source: Path, size: Size) -> list[Sample]:
    """Photos from all over a folder or a list, with holes of all sizes."""
    photos, rng = without_results(list_images(source).photos()), np.random.default_rng(0)
    if len(photos) < LEAST_PHOTOS:
        raise InpaintlabError(f"--int8 needs {LEAST_PHOTOS} photos or more, and {source} has {len(photos)}")
    if problems := photo_problems(photos, "--int8 "):
        raise InpaintlabError(f"--int8 needs photos as the model sees them, such as `prepare` writes. {problems[0]}")
    sampler = FreeForm(half_rectangles=(0, 5), full_rectangles=(0, 0), strokes=(0, 9), ratio=(0.05, 0.8))
    samples = []
    for index in rng.permutation(len(photos))[:MOST_PHOTOS]:
        pixels = centre_crop(np.array(resize_shorter_side(photos.photo(int(index)), size)), size)
        hole = torch.from_numpy(sampler(*sides(size), rng))
        samples.append((torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255, hole[None, None].float()))
    return samples


class _Reader(CalibrationDataReader):
    def __init__(self, samples: Sequence[Sample]) -> None:
        self.feeds = ({"image": image.contiguous().numpy(), "mask": mask.numpy()} for image, mask in samples)

    def get_next(self) -> dict | None:
        return next(self.feeds, None)


def _wide_layers(model: onnx.ModelProto) -> Iterator[str]:
    shapes = {weight.name: weight.dims for weight in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type in ("Conv", "Gemm", "MatMul") and min(shapes.get(node.input[1], [0])[:2]) >= WIDE:
            yield node.name


def _mean_psnr(content: bytes, samples: Sequence[Sample]) -> float:
    graph = Graph(content)
    return float(torch.cat([psnr(mean_errors(graph(*sample), *sample)["l2"]) for sample in samples]).mean())


def quantised(content: bytes, samples: Sequence[Sample]) -> tuple[bytes, float]:
    """Also returns the change in PSNR, on the samples that did not set the ranges."""
    ranging, checking = samples[: len(samples) // 3], samples[len(samples) // 3 :]
    with tempfile.TemporaryDirectory() as scratch:
        plain, folded, result = (Path(scratch, f"{name}.onnx") for name in ("plain", "folded", "int8"))
        plain.write_bytes(content)
        # A weight counts as one only once its scale is folded in.
        quant_pre_process(plain, folded, skip_symbolic_shape=True)
        if not (layers := list(_wide_layers(onnx.load(folded)))):
            raise InpaintlabError(f"--int8 would gain nothing: no layer has {WIDE} channels on both sides")
        quantize_static(
            folded,
            result,
            _Reader(ranging),
            op_types_to_quantize=["Conv", "Gemm", "MatMul"],
            nodes_to_quantize=layers,
            per_channel=True,
            reduce_range=True,  # CPUs without VNNI sum pairs of products in 16 bits, which full weights overflow.
            activation_type=QuantType.QUInt8,
        )
        small = result.read_bytes()
    change = _mean_psnr(small, checking) - _mean_psnr(content, checking)
    if not abs(change) < TOLERANCE:
        raise InpaintlabError(
            f"8 bits change this model's PSNR by {change:+.2f} dB, and the limit is {TOLERANCE}. Nothing was written."
        )
    return small, change
