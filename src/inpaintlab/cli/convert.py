"""`inpaintlab convert`"""

from pathlib import Path

from torch import nn

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.sizes import size_label
from inpaintlab.inference.lama_files import read_lama
from inpaintlab.inference.weights import Architecture, read_weights, save_weights
from inpaintlab.progress import waiting
from inpaintlab.storage.ownership import require_replaceable

MODEL_KEYS = ("model", "size", "prefill", "image_size", "ablation", "recipe", "experiment", "init_key")


def convert(kind: str, source: Path, overrides: list[str], config_dir: Path | None, output: Path) -> None:
    """Write another project's weights as a weights file. The arguments are the command's."""
    if output.suffix != ".safetensors":
        raise InpaintlabError(f"The output {output} must be named .safetensors")
    if kind == "lama" and (overrides or config_dir):
        raise InpaintlabError("`convert lama` finds the model's settings itself. For others, use `convert weights`.")
    require_replaceable([output], _was_converted(output) and output.resolve() != source.resolve())
    with waiting("converting"):
        generator, architecture = read_lama(source) if kind == "lama" else _loaded(source, overrides, config_dir)
        save_weights(output, generator, architecture)
    parameters, name = sum(each.numel() for each in generator.parameters()), type(generator).__name__
    print(f"Wrote {output}: {name} with {parameters:,} parameters, for {size_label(architecture.image_size)} px.")
    if kind == "lama":
        settings = " ".join(f"model.{key}={value}" for key, value in architecture.arguments.items())
        print(f"To fine-tune it, train with model=lama {settings} and init_from set to that file.")


def _loaded(source: Path, words: list[str], config_dir: Path | None) -> tuple[nn.Module, Architecture]:
    """The generator that the overrides describe, with the tensors of `source`."""
    from inpaintlab.config.overrides import read_overrides
    from inpaintlab.launch.plan import Planner
    from inpaintlab.training import networks
    from inpaintlab.training.init_from import load_generator

    planner, overrides = Planner("train", config_dir), read_overrides(words, multirun=False)
    if unused := [key for key in overrides.keys if key.partition(".")[0] not in MODEL_KEYS]:
        raise InpaintlabError(f"{unused[0]} does not describe the model. `convert` takes {', '.join(MODEL_KEYS)}.")
    if not source.exists():
        raise InpaintlabError(f"{source} does not exist")
    settings = planner.compose(overrides + read_overrides([f"init_from={source.resolve()}"], multirun=False)).training
    generator = networks.build_generator(settings)
    print(load_generator(generator, settings, offers_leniency=False).summary)
    return generator, networks.architecture(settings)


def _was_converted(path: Path) -> bool:
    """Whether a file holds converted weights. Trained ones have a step, and must not be lost."""
    try:
        return read_weights(path).is_converted
    except InpaintlabError:
        return False
