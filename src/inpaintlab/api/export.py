"""`inpaintlab export`"""

from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import size_text
from inpaintlab.images.sizes import Size, sides
from inpaintlab.inference.onnx_export import export as export_onnx
from inpaintlab.inference.weights import read_weights, require_size
from inpaintlab.progress import waiting


def export(run: str, output: Path, *, size: Size | None, seed: int, allow_class: str | None) -> None:
    if output.suffix.lower() != ".onnx":
        raise InpaintlabError(f"The output {output} must be named .onnx")
    weights = read_weights(run)
    generator, size = weights.build(allow_class), size or weights.architecture.image_size
    require_size(generator, size)
    with waiting("exporting and checking"):
        difference, holds_noise = export_onnx(generator, size, output, seed)
    print(
        f"Wrote {output} for {size_text(sides(size))}. ONNX Runtime is within {difference:.2g} grey levels of PyTorch."
    )
    if holds_noise:
        print(f"The generator draws noise. The graph holds one draw, from --seed {seed}, for all images.")
