"""The LightningModule: any generator, discriminator and weighted losses."""

from collections.abc import Collection
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from lightning.pytorch import LightningModule
from PIL import Image
from torch import Tensor, nn
from torch.optim import Optimizer

from inpaintlab.builders import build
from inpaintlab.components import target_of
from inpaintlab.config.schema import Learning, validate
from inpaintlab.contracts import Batch
from inpaintlab.data.training_set import to_floats
from inpaintlab.errors import InpaintlabError, naming
from inpaintlab.evaluation.cases import Case
from inpaintlab.evaluation.evaluator import Evaluator
from inpaintlab.evaluation.results import sample_sheet, summarise
from inpaintlab.inference.known_answer import answer_of
from inpaintlab.inference.weights import Weights, misfits
from inpaintlab.layers.batch_norm import span_ranks
from inpaintlab.layers.precision import autocast, full_precision
from inpaintlab.randomness import seeded
from inpaintlab.runs import migrate
from inpaintlab.storage.records import FORMAT_VERSION
from inpaintlab.storage.trust import admit
from inpaintlab.training import networks
from inpaintlab.training.acceleration import Acceleration
from inpaintlab.training.average import MovingAverage
from inpaintlab.training.checkpoint_io import read_training_checkpoint
from inpaintlab.training.compatibility import (
    forget_logged_values,
    may_change_the_step,
    require_compatible,
    watches_backward,
)
from inpaintlab.training.freezing import freeze
from inpaintlab.training.loss_window import LossWindow
from inpaintlab.training.step import GanStep, Values
from inpaintlab.training.updater import MakeOptimizer, Updater


class InpaintingGAN(LightningModule):
    """Trains under `inpaintlab.train` or under any Trainer. `global_step` counts generator updates.

    Attributes:
        generator: the network that is trained.
        inference_generator: the one that is validated and shipped: its moving average, if the recipe keeps one.
        discriminator: None under a recipe without one.
        validation_metrics, validation_sheet: the last validation's scores and, on the first rank, its pictures.
    """

    def __init__(self, settings: Learning) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.settings = settings
        self.save_hyperparameters(settings.model_dump(include=set(Learning.model_fields)))
        self.generator = networks.build_generator(settings)
        self.adversary = networks.build_adversary(settings)
        self.objective = networks.build_objective(settings, self.adversary)
        self.discriminator = self.adversary.discriminator if self.adversary else None
        self.average = MovingAverage(self.generator, settings.ema_half_life) if settings.ema_half_life else None
        trained = {"generator": self.generator} | ({"discriminator": self.discriminator} if self.discriminator else {})
        self._frozen_norms = freeze(trained, settings.freeze)
        self.make_optimizer = networks.optimizer_maker(settings.optimizer)
        self.schedule = build(settings.schedule, "schedule") if settings.schedule else None
        if settings.activation_checkpointing:
            networks.recompute_in_backward(self.generator)
        self.window = LossWindow()
        self.updaters: dict[str, Updater] = {}
        self.updates = 0  # Since the module was built.
        self._further: dict[str, tuple[nn.Module, MakeOptimizer]] = {}
        self.kept_optimizers: dict[str, dict[str, Any]] = {}  # From `init_keep`, until the optimisers are built.
        self.validation_metrics: dict[str, float] = {}
        self.validation_sheet: Image.Image | None = None
        self._scaler_states: dict[str, Any] = {}
        self._was_logged = False

    @staticmethod
    def of(settings: Learning) -> "InpaintingGAN":
        """Build the class that `module._target_` names, or else this one."""
        if not settings.module:
            return InpaintingGAN(settings)
        with seeded([settings.seed, networks.MODULE_STREAM]):
            module = build(settings.module, "module", settings)
        if not isinstance(module, InpaintingGAN):
            raise InpaintlabError(f"module ({target_of(settings.module)}) must be a subclass of InpaintingGAN")
        if module._has_own_gradients and settings.micro_batch_size:
            raise InpaintlabError("micro_batch_size is not supported for a module that computes its own gradients")
        return module

    def register_network(self, name: str, network: nn.Module, optimizer: MakeOptimizer | None = None) -> None:
        """Train a further network with an optimiser of its own. Call this in `__init__`.

        Args:
            name: Its name in logs and for `add_gradients`. The network becomes an attribute of that name.
            network: Any module. A part of the generator is taken out of the generator's optimiser.
            optimizer: `parameters -> optimiser`. By default it is the run's `optimizer`.
        """
        if name in self._further or hasattr(self, name):
            raise InpaintlabError(f"register_network: the name {name} is taken")
        self._further[name] = network, optimizer or self.make_optimizer
        if network in self.modules():
            vars(self)[name] = network  # Its tensors are stored once, under the name that they have.
        else:
            self.add_module(name, network)

    @property
    def _has_own_gradients(self) -> bool:
        return type(self).compute_gradients is not InpaintingGAN.compute_gradients

    @property
    def inference_generator(self) -> nn.Module:
        return self.average.network if self.average else self.generator

    @property
    def frozen_names(self) -> set[str]:
        """The names of the generator's parameters and running statistics that `freeze` keeps as they are."""
        layers = (name for name, layer in self.generator.named_modules() if layer in self._frozen_norms)
        statistics = [f"{name}.{key}" for name in layers for key in self.generator.get_submodule(name).state_dict()]
        return {name for name, value in self.generator.named_parameters() if not value.requires_grad} | {*statistics}

    def forward(self, masked: Tensor, mask: Tensor) -> Any:
        return self.inference_generator(masked, mask)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self._frozen_norms:
            layer.eval()
        return self

    # Training

    def configure_optimizers(self) -> list[Optimizer]:
        trainer = self.trainer
        require_compatible(trainer)
        settings = self.settings
        if trainer.precision == "bf16-mixed" and settings.precision == "auto":
            settings = settings.model_copy(update={"precision": "bf16"})
        elif trainer.precision == "bf16-mixed" and settings.precision != "bf16":
            raise InpaintlabError(f"The Trainer's precision is bf16-mixed, and the module's is {settings.precision}")
        if settings.cuda_graphs == "auto" and (type(self) is not InpaintingGAN or may_change_the_step(trainer)):
            settings = settings.model_copy(update={"cuda_graphs": False})
        steps = int(min(trainer.estimated_stepping_batches, 2**31)) if trainer.max_steps < 0 else trainer.max_steps
        self.prepare(Acceleration.of(settings, self.device, steps, watches_backward(trainer)))
        return [updater.optimizer for updater in self.updaters.values()]

    def prepare(self, acceleration: Acceleration) -> None:
        """Builds the optimisers, on the module's present device."""
        make_updater = partial(Updater, clip_norm=self.settings.clip_norm, precision=acceleration.precision)
        taken = {parameter for network, _ in self._further.values() for parameter in network.parameters()}
        self.updaters = {"generator": make_updater(self.generator, self.make_optimizer, without=taken)}
        if adversary := self.adversary:
            self.updaters["discriminator"] = make_updater(adversary.discriminator, adversary.optimizer, without=taken)
        self.updaters |= {name: make_updater(*network) for name, network in self._further.items()}
        for name, updater in self.updaters.items():
            span_ranks(updater.network)
            if name in self.kept_optimizers:
                updater.take_over(self.kept_optimizers.pop(name))
        for name, state in self._scaler_states.items():
            if state:
                self.updaters[name].scaler.load_state_dict(state)
        self.gan_step = GanStep(
            self.settings, acceleration, self.generator, self.objective, self.adversary, self.updaters, self._backward
        )
        self.gan_step.passes.averages_early = not self._has_own_gradients  # A subclass may add to the gradients.

    def training_step(self, batch: Batch, batch_idx: int) -> Values:
        every, step = self.trainer.log_every_n_steps, self.global_step + 1  # type: ignore[attr-defined]
        is_logged = step == self.trainer.max_steps or (every > 0 and step % every == 0)
        with full_precision(self.device):  # A Trainer's autocast would reach the backward passes and the optimisers.
            values, norms = self.update(to_floats(batch), self.global_step, is_logged)
        self.window.add(step, values)
        if is_logged:
            self._log_window(norms)
        self._was_logged = is_logged
        return values

    def compute_gradients(self, batch: Batch, step: int) -> Values:
        """Fill the gradients of all networks, and return the scalars to log. Override it for a step of your own."""
        return self.gan_step.gradients(batch, step, self.global_rank)

    def add_gradients(self, loss: Tensor, *names: str, retain_graph: bool = False) -> None:
        """Add the gradient of `loss` to the named networks, and to no others."""
        if not names or not set(names) <= set(self.updaters):
            raise InpaintlabError(f"add_gradients takes a loss and some of the names {', '.join(self.updaters)}")
        with full_precision(self.device):
            for name in names:  # Each has a loss scale of its own.
                updater, keeps = self.updaters[name], retain_graph or name != names[-1]
                self._backward(updater.scaler.scale(loss), inputs=updater.parameters, retain_graph=keeps)

    def autocast(self) -> torch.autocast:
        """The run's `precision`, for the forward passes of a step of your own."""
        return autocast(self.device, self.gan_step.precision)

    def update(self, batch: Batch, step: int, wants_norms: bool = False) -> tuple[Values, Values]:
        """Update all networks and the average. Returns the losses and scores, and the gradients' norms."""
        self.updates, norms = self.updates + 1, {}
        if self._has_own_gradients:
            draws = [self.settings.seed, networks.MODULE_STREAM, step, self.global_rank]
            with seeded(draws, self.device), naming(f"{type(self).__name__}.compute_gradients"):
                values = {name: value.detach().float() for name, value in self.compute_gradients(batch, step).items()}
        else:
            values = self.compute_gradients(batch, step)
        for name, updater in self.updaters.items():
            updater.scale_lr(self.schedule(step) if self.schedule else 1.0)
            norm = updater.update(partial(self._step_optimizer, name), wants_norms)
            if norm is not None:
                norms[f"grad_norm/{name}"] = norm
        if self.average:
            self.average.update(self.generator, self.settings.batch_size, step + 1)
        return values, norms

    def _backward(self, loss: Tensor, **options: Any) -> None:
        # `manual_backward` would have Lightning's DDP wrapper reduce both networks in each pass.
        if self._trainer:
            self.trainer.precision_plugin.pre_backward(loss, self)
        loss.backward(**options)
        if self._trainer:
            self.trainer.precision_plugin.post_backward(loss, self)

    def _step_optimizer(self, name: str) -> None:
        if not self._trainer:
            self.updaters[name].optimizer.step()
        elif name == "generator":  # Lightning counts the steps that go through `self.optimizers()`.
            optimizers: Any = self.optimizers()
            (optimizers[0] if len(self.updaters) > 1 else optimizers).step()
        else:
            self.trainer.strategy.optimizer_step(self.updaters[name].optimizer, lambda: None)

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if self._was_logged:
            forget_logged_values(self.trainer)

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self.trainer.should_stop and self.window:  # Lightning is about to write out whatever was logged last.
            self._log_window({})

    def _log_window(self, norms: Values) -> None:
        lrs = {f"lr_{name}": updater.optimizer.param_groups[0]["lr"] for name, updater in self.updaters.items()}
        lrs = {"lr" if name == "lr_generator" else name: lr for name, lr in lrs.items()}
        self._log_exactly(self.window.take_means() | lrs | {name: norm.item() for name, norm in norms.items()})

    def _log_exactly(self, values: dict[str, float]) -> None:
        for name, value in values.items():
            exact = torch.tensor(value, dtype=torch.float64)
            self.log(name, exact, prog_bar=name.startswith("loss/"), batch_size=1)

    # Validation

    @property
    def _evaluator(self) -> Evaluator:
        evaluator = getattr(self.trainer.val_dataloaders, "evaluator", None)
        if evaluator is None:
            raise InpaintlabError("Validation needs the loader of `inpaintlab.build_datamodule`, which knows its masks")
        return evaluator

    def on_validation_epoch_start(self) -> None:
        if self.updaters:
            self.gan_step.passes.release_memory()
        self._evaluator.start(self.device)

    def validation_step(self, cases: list[Case], batch_idx: int) -> None:
        self._evaluator.add(cases, self.inference_generator, self.device)

    def on_validation_epoch_end(self) -> None:
        metrics, scores = {}, self._evaluator.finish()
        if scores:
            metrics = summarise(scores, self._evaluator.scorers)["metrics"]
            self.validation_sheet = sample_sheet(scores, self.settings.image_size)
        available = {f"val/{name}": value for name, value in metrics.items() if value is not None}
        self.validation_metrics = self.trainer.strategy.broadcast(available)
        self._log_exactly(self.validation_metrics)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.window.fetch()
        if not torch.stack([value.isfinite().all() for value in checkpoint["state_dict"].values()]).all():
            raise InpaintlabError(
                f"The weights are not finite after step {self.global_step}. The last good checkpoint is kept."
            )
        checkpoint |= {
            "format_version": FORMAT_VERSION,
            "architecture": asdict(networks.architecture(self.settings)),
            "generator": dict(self.inference_generator.state_dict()),  # Shares its storage with `state_dict`.
            "known_answer": answer_of(self.inference_generator, self.settings.image_size),
            "scalers": {name: updater.scaler.state_dict() for name, updater in self.updaters.items()},
            "optimized": {name: updater.names() for name, updater in self.updaters.items()},
            "window": self.window.fetched,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.strict_loading and misfits(self.state_dict(), checkpoint["state_dict"]):
            raise InpaintlabError("The checkpoint does not fit this run's networks")
        self._scaler_states, self.window = checkpoint["scalers"], LossWindow(checkpoint["window"])

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: torch.device | str | None = None,
        strict: bool | None = None,
        weights_only: bool | None = True,
        allow_class: str | Collection[str] = (),
        **settings: Any,
    ) -> Self:
        """Rebuilds the module with its weights, and runs no code from the file.

        Args:
            checkpoint_path: a `.ckpt` file.
            map_location: the device for the module; by default the CPU.
            strict: False lets tensors be missing or left over.
            weights_only: may not be False.
            allow_class: the classes from outside inpaintlab and `torch.optim` that the file may build.
            settings: replace the stored ones, as in `pretrained={"vgg16": FILE}`.
        """
        if weights_only is False:
            raise InpaintlabError("weights_only=False would run code from the file, and no checkpoint needs it")
        path = Path(checkpoint_path)
        checkpoint = read_training_checkpoint(path)
        stored = {key: value for key, value in migrate.hyperparameters(checkpoint, path).items() if key not in settings}
        learning = validate(Learning, admit(stored, allow_class, path) | settings)
        module: Any = InpaintingGAN.of(learning) if learning.module else cls(learning)
        module.strict_loading = strict is not False
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"], module.strict_loading)
        module.to(map_location or "cpu")
        if module.strict_loading and not {"model", "prefill"} & set(settings):
            Weights.of_checkpoint(checkpoint, path).require_answer(module.inference_generator)
        return module
