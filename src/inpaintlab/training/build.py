"""The module and the DataModule of a new run, for a Trainer of the user's own."""

from inpaintlab.config.schema import Train
from inpaintlab.inference.weights import read_weights
from inpaintlab.training.datamodule import InpaintingData
from inpaintlab.training.module import InpaintingGAN


def build_module(settings: Train) -> InpaintingGAN:
    module = InpaintingGAN(settings)
    if settings.init_from:
        module.start_from(read_weights(settings.init_from))
    return module


def build_datamodule(settings: Train) -> InpaintingData:
    return InpaintingData(settings)
