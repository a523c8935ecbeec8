"""The module and the DataModule of a new run, for a Trainer of the user's own."""

import logging

import torch

from inpaintlab.config.schema import Train
from inpaintlab.training.datamodule import InpaintingData
from inpaintlab.training.init_from import start_from
from inpaintlab.training.module import InpaintingGAN
from inpaintlab.training.trial import try_networks

log = logging.getLogger(__name__)


def build_module(settings: Train) -> InpaintingGAN:
    try_networks(settings, torch.device("cpu"), may_need_gpu=True)
    module = InpaintingGAN(settings)
    if settings.init_from:
        log.info(start_from(module, settings)[1])
    return module


def build_datamodule(settings: Train) -> InpaintingData:
    return InpaintingData(settings)
