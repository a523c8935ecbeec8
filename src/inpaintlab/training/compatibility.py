"""Where Lightning would be silently wrong for a GAN: what is refused, and what is worked around."""

from lightning.pytorch import Callback, Trainer, callbacks
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy

from inpaintlab.errors import InpaintlabError
from inpaintlab.runs.identity import role_of

AVERAGES = "it would average the discriminator too, and overwrite the weights at the end. Use ema_half_life"
UNFIT_CALLBACKS: dict[type, str] = {
    callbacks.WeightAveraging: AVERAGES,
    callbacks.StochasticWeightAveraging: AVERAGES,
    callbacks.BatchSizeFinder: "batch_size decides the result, and micro_batch_size already shrinks to what fits",
    callbacks.LearningRateFinder: "it handles one optimiser. Sweep optimizer.lr",
    callbacks.GradientAccumulationScheduler: "Lightning accumulates for one optimiser only. Use micro_batch_size",
}


def require_compatible(trainer: Trainer) -> None:
    if trainer.precision not in ("32-true", "bf16-mixed"):
        raise InpaintlabError(
            f"Trainer(precision={trainer.precision!r}) is not supported for a GAN, whose networks each need their "
            "own loss scale and fp32 weights. Leave it out, and build the module with precision=fp16 or bf16."
        )
    if not isinstance(trainer.strategy, (SingleDeviceStrategy, DDPStrategy)):
        raise InpaintlabError(f"{type(trainer.strategy).__name__} cannot reduce each network's gradients apart")
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        require_fit(callback)


def require_fit(callback: Callback) -> None:
    for kind, reason in UNFIT_CALLBACKS.items():
        if isinstance(callback, kind):
            raise InpaintlabError(f"{type(callback).__name__} is refused: {reason}.")
    if isinstance(callback, callbacks.ModelCheckpoint) and callback._train_time_interval:
        raise InpaintlabError(
            "ModelCheckpoint(train_time_interval=...) never saves under manual optimisation. Use checkpoint_minutes."
        )


def watches_backward(trainer: Trainer) -> bool:
    hooks = ("on_before_backward", "on_after_backward")
    kinds = [type(callback) for callback in trainer.callbacks]  # type: ignore[attr-defined]
    has_hook = any(getattr(kind, hook) is not getattr(Callback, hook) for kind in kinds for hook in hooks)
    return has_hook or trainer._detect_anomaly


def may_change_the_step(trainer: Trainer) -> bool:
    """Whether a callback may freeze a layer, hook it or change a loss's weight, which a CUDA graph would not see."""
    return any(role_of(type(callback)) == "actor" for callback in trainer.callbacks)  # type: ignore[attr-defined]


def forget_logged_values(trainer: Trainer) -> None:
    """Lightning would repeat a value in every later row until it is logged again, as lazy R1 is not."""
    for value in (trainer._results or {}).values():
        if not value.meta.on_epoch and value.meta.fx != "on_train_batch_start":  # Callbacks have just logged those.
            value.reset()
