"""`inpaintlab export`"""

import zipfile
from pathlib import Path
from typing import Literal

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import size_text
from inpaintlab.images.sizes import Size, sides
from inpaintlab.inference import onnx_export, torchscript
from inpaintlab.inference.quantising import quantised, samples_of
from inpaintlab.inference.weights import read_weights, require_size
from inpaintlab.progress import waiting
from inpaintlab.storage.atomic import write_bytes
from inpaintlab.storage.ownership import holds, require_replaceable


def export(
    run: str, output: Path, *, size: Size | Literal["any"] | None, seed: int, allow_class: str | None, int8: Path | None
) -> None:
    """Write a model as ONNX or TorchScript. The arguments are the command's."""
    if output.suffix.lower() not in (".onnx", ".pt"):
        raise InpaintlabError(f"The output {output} must be named .onnx or, for TorchScript, .pt")
    is_onnx = output.suffix.lower() == ".onnx"
    if not is_onnx and (int8 or seed or size not in (None, "any")):
        raise InpaintlabError("A TorchScript file takes any size, in 32 bits. Leave out --size, --int8 and --seed.")
    require_replaceable([output], holds(output, onnx_export.METADATA["mask"].encode()) or _is_our_script(output))
    weights, takes_any_size = read_weights(run), size == "any" or not is_onnx
    generator, traced = (
        weights.build(allow_class),
        weights.architecture.image_size if size is None or size == "any" else size,
    )
    require_size(generator, traced)
    samples = samples_of(int8, traced) if int8 else None
    with waiting("exporting and checking"):
        if is_onnx:
            content, difference, holds_noise = onnx_export.export(generator, traced, seed, takes_any_size)
        else:
            content, difference, holds_noise = torchscript.export_torchscript(generator, traced)
    verdict = f"{'ONNX Runtime' if is_onnx else 'TorchScript'} is within {difference:.2g} grey levels of PyTorch."
    if samples:
        with waiting("converting to 8 bits and checking"):
            content, change = quantised(content, samples)
        verdict = f"8 bits change its PSNR by {change:+.3f} dB."
    write_bytes(output, content)
    print(f"Wrote {output} for {'any size' if takes_any_size else size_text(sides(traced))}. {verdict}")
    if holds_noise:
        print(f"The generator draws noise. The graph holds one draw, from --seed {seed}, for all images.")


def _is_our_script(path: Path) -> bool:
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith(torchscript.MARK) for name in archive.namelist())
