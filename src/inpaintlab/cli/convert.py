"""`inpaintlab convert`"""

from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.lama_files import read_lama
from inpaintlab.inference.weights import read_weights, save_weights
from inpaintlab.progress import waiting
from inpaintlab.storage.ownership import require_replaceable


def convert(source: Path, output: Path) -> None:
    if output.suffix != ".safetensors":
        raise InpaintlabError(f"The output {output} must be named .safetensors")
    require_replaceable([output], _was_converted(output))
    with waiting("converting"):
        generator, architecture = read_lama(source)
        save_weights(output, generator, architecture)
    parameters = sum(parameter.numel() for parameter in generator.parameters())
    settings = " ".join(f"model.{key}={value}" for key, value in architecture.arguments.items())
    print(f"Wrote {output}: LaMa with {parameters:,} parameters, trained at {architecture.image_size} px.")
    print(f"To fine-tune it, train with model=lama {settings} and init_from set to that file.")


def _was_converted(path: Path) -> bool:
    """Whether a file holds converted weights. Trained ones have a step, and must not be lost."""
    try:
        weights = read_weights(path)
    except InpaintlabError:
        return False
    return weights.step is None and weights.architecture.target == "inpaintlab.generators.lama.LaMa"
