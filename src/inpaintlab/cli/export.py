"""`inpaintlab export`"""

from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import size_text
from inpaintlab.images.sizes import Size, sides
from inpaintlab.inference.onnx_export import METADATA
from inpaintlab.inference.onnx_export import export as export_onnx
from inpaintlab.inference.quantising import quantised, samples_of
from inpaintlab.inference.weights import read_weights, require_size
from inpaintlab.progress import waiting
from inpaintlab.storage.atomic import write_bytes
from inpaintlab.storage.ownership import holds, require_replaceable


def export(run: str, output: Path, *, size: Size | None, seed: int, allow_class: str | None, int8: Path | None) -> None:
    if output.suffix.lower() != ".onnx":
        raise InpaintlabError(f"The output {output} must be named .onnx")
    require_replaceable([output], holds(output, METADATA["mask"].encode()))
    weights = read_weights(run)
    generator, size = weights.build(allow_class), weights.architecture.image_size if size is None else size
    require_size(generator, size)
    samples = samples_of(int8, size) if int8 else None
    with waiting("exporting and checking"):
        content, difference, holds_noise = export_onnx(generator, size, seed)
    verdict = f"ONNX Runtime is within {difference:.2g} grey levels of PyTorch."
    if samples:
        with waiting("converting to 8 bits and checking"):
            content, change = quantised(content, samples)
        verdict = f"8 bits change its PSNR by {change:+.3f} dB."
    write_bytes(output, content)
    print(f"Wrote {output} for {size_text(sides(size))}. {verdict}")
    if holds_noise:
        print(f"The generator draws noise. The graph holds one draw, from --seed {seed}, for all images.")
