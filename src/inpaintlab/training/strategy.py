"""Lightning's strategy for ranks that are already running, and have already met."""

from itertools import chain

import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy


class PerNetworkDDP(DDPStrategy):
    """DDP without the wrapper, which would reduce both networks in each backward pass. `Updater` reduces each."""

    def setup(self, trainer: Trainer) -> None:
        super().setup(trainer)
        # It would stall every GPU before each step, and `RunCheckpoint` agrees on signals already, on the host.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]

    def configure_ddp(self) -> None:
        assert self.model is not None
        for tensor in chain(self.model.parameters(), self.model.buffers()):
            dense = tensor.detach().contiguous()
            dist.broadcast(dense, 0)
            tensor.detach().copy_(dense)
