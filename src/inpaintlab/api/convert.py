"""`inpaintlab convert`"""

from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.lama_files import read_lama
from inpaintlab.inference.weights import save_weights
from inpaintlab.progress import waiting


def convert(source: Path, output: Path) -> None:
    if output.suffix != ".safetensors":
        raise InpaintlabError(f"The output {output} must be named .safetensors")
    with waiting("converting"):
        generator, architecture = read_lama(source)
        save_weights(output, generator, architecture)
    parameters = sum(parameter.numel() for parameter in generator.parameters())
    settings = " ".join(f"model.{key}={value}" for key, value in architecture.arguments.items())
    print(f"Wrote {output}: LaMa with {parameters:,} parameters, trained at {architecture.image_size} px.")
    print(f"To fine-tune it, train with model=lama {settings} and init_from set to that file.")
