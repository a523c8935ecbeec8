"""`inpaintlab export`"""

import argparse

from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.onnx_export import export
from inpaintlab.inference.weights import read_weights, require_size


def main(arguments: argparse.Namespace) -> int:
    if arguments.output.suffix.lower() != ".onnx":
        raise InpaintlabError(f"The output {arguments.output} must be named .onnx")
    weights = read_weights(arguments.run)
    generator, size = weights.build(arguments.allow_class), arguments.size or weights.architecture.image_size
    require_size(generator, size)
    difference = export(generator, size, arguments.output)
    print(
        f"Wrote {arguments.output} for {size}×{size}. ONNX Runtime is within {difference:.2g} grey levels of PyTorch."
    )
    return 0
