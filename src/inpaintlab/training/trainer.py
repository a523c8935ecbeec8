"""A Lightning Trainer for ranks that are already running, with the parts that mislead a GAN turned off."""

import logging
import warnings
from itertools import chain

import torch
import torch.distributed as dist
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy


class PerNetworkDDP(DDPStrategy):
    """No wrapper around the module, which would reduce both networks in each backward pass: see `Updater`."""

    def configure_ddp(self) -> None:
        assert self.model is not None
        for tensor in chain(self.model.parameters(), self.model.buffers()):
            dense = tensor.detach().contiguous()
            dist.broadcast(dense, 0)
            tensor.detach().copy_(dense)


def make_trainer(device: torch.device, devices: int, nodes: int, callbacks: list[Callback]) -> Trainer:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # Its hints are about defaults that are replaced here, such as its own data loaders and SLURM handling.
    warnings.filterwarnings("ignore", module=r"lightning\.")
    distributed = devices * nodes > 1
    trainer = Trainer(
        accelerator=device.type,
        devices=devices,
        num_nodes=nodes,
        strategy=PerNetworkDDP(cluster_environment=TorchElasticEnvironment()) if distributed else "auto",
        plugins=None if distributed else LightningEnvironment(),
        callbacks=callbacks,
        max_epochs=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
    # It would stall every GPU before each step, and `StopRequest` already agrees on signals, on the host.
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer
