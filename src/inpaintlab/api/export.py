"""`inpaintlab export`"""

from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.onnx_export import export as export_onnx
from inpaintlab.inference.weights import read_weights, require_size


def export(run: str, output: Path, *, size: int | None, allow_class: str | None) -> None:
    if output.suffix.lower() != ".onnx":
        raise InpaintlabError(f"The output {output} must be named .onnx")
    weights = read_weights(run)
    generator, size = weights.build(allow_class), size or weights.architecture.image_size
    require_size(generator, size)
    difference = export_onnx(generator, size, output)
    print(f"Wrote {output} for {size}×{size}. ONNX Runtime is within {difference:.2g} grey levels of PyTorch.")
