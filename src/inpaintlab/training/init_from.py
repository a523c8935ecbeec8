"""`init_from`: what a new run takes over from other weights."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from inpaintlab.components import target_of
from inpaintlab.config.schema import Learning, Train, validate
from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.weights import Weights, misfits, read_weights
from inpaintlab.runs import migrate
from inpaintlab.runs.folder import RunFolder
from inpaintlab.storage.records import abridge
from inpaintlab.training.checkpoint_io import read_training_checkpoint
from inpaintlab.training.freezing import is_named, outline
from inpaintlab.training.module import InpaintingGAN

Tensors = Mapping[str, Tensor]


def start_from(module: InpaintingGAN, settings: Train) -> tuple[Weights, str]:
    """Load `init_from` into a new module. Returns the weights, and what was loaded in words."""
    weights = read_weights(str(settings.init_from))
    chosen = _choose(weights, module.generator, settings)
    for network in (module.generator, module.inference_generator):
        network.load_state_dict({name: weights.tensors[name] for name in chosen}, strict=False)
    is_same_model = weights.architecture.component == settings.generator
    if is_same_model and len(chosen) == len(weights.tensors) and not settings.allow_changed_code:
        weights.require_answer(module.inference_generator, " allow_changed_code=true starts from them all the same.")
    step = "" if weights.step is None else f" at step {weights.step}"
    lines = [f"Loaded {len(chosen):,} tensors from {weights.path}{step}"]
    for what, names in (("Not loaded", module.generator.state_dict()), ("Not used from that file", weights.tensors)):
        if others := [name for name in names if name not in chosen]:
            lines.append(f"{what}: {len(others):,} tensors in {outline(others, depth=2)}")
    if settings.init_keep:
        path = _checkpoint_of(settings, weights)
        _keep_training_state(module, settings, path, chosen)
        lines.append(f"Kept the {' and the '.join(settings.init_keep)} of {path}")
    return weights, "\n".join(lines)


def _choose(weights: Weights, generator: nn.Module, settings: Train) -> set[str]:
    own = names = generator.state_dict()
    for pattern in settings.init_only:
        if not any(is_named(name, pattern) for name in own):
            raise InpaintlabError(f"init_only: nothing is named {pattern}. The generator has {outline(own)}.")
    if settings.init_only:
        names = {name: own[name] for name in own if any(is_named(name, pattern) for pattern in settings.init_only)}
    offered = {name: value for name, value in weights.tensors.items() if name in names or not settings.init_only}
    wrong = misfits(names, offered)
    if (wrong and settings.init_strict) or set(names) <= set(wrong):
        advice = "" if set(names) <= set(wrong) else " init_strict=false loads those that fit."
        raise InpaintlabError(weights.misfit_message(wrong) + advice)
    return set(names) - set(wrong)


def _checkpoint_of(settings: Train, weights: Weights) -> Path:
    path = RunFolder(weights.path.parent).last_checkpoint if Path(str(settings.init_from)).is_dir() else weights.path
    if path.suffix == ".safetensors":
        raise InpaintlabError(f"init_keep needs a run folder or a checkpoint. {path} holds only the generator.")
    return path


def _keep_training_state(module: InpaintingGAN, settings: Train, path: Path, chosen: set[str]) -> None:
    """Take over the discriminator or the optimisers, and with them the generator as it was trained, not its average.

    What is frozen keeps the averaged weights, so that those of the new run are the same there.
    """
    checkpoint = read_training_checkpoint(path)
    trained = _under("generator.", checkpoint["state_dict"])
    module.generator.load_state_dict({name: trained[name] for name in chosen - module.frozen_names}, strict=False)
    loaded = {"generator": chosen}
    if "discriminator" in settings.init_keep:
        tensors = _under("discriminator.", checkpoint["state_dict"])
        if module.discriminator is None or not tensors:
            raise InpaintlabError(f"init_keep: {'this run' if tensors else settings.init_from} has no discriminator")
        if wrong := misfits(module.discriminator.state_dict(), tensors):
            raise InpaintlabError(
                f"init_keep: the discriminator of {settings.init_from} does not fit this run's. "
                f"Missing, extra or of another shape: {abridge(wrong, 3)}"
            )
        module.discriminator.load_state_dict(tensors)
        loaded["discriminator"] = set(tensors)
    if "optimizers" in settings.init_keep:
        earlier = validate(Learning, migrate.hyperparameters(checkpoint, path))
        for (owner, names), stored in zip(loaded.items(), checkpoint["optimizer_states"]):
            _require_same_class(owner, settings, earlier)
            own = [name for name, _ in getattr(module, owner).named_parameters()]
            order = migrate.optimized_names(checkpoint, owner, stored, own)
            states = {order[number]: state for number, state in stored["state"].items()}
            module.kept_optimizers[owner] = {name: state for name, state in states.items() if name in names}


def _under(prefix: str, state: Tensors) -> Tensors:
    return {name.removeprefix(prefix): value for name, value in state.items() if name.startswith(prefix)}


def _require_same_class(owner: str, now: Learning, then: Learning) -> None:
    def class_in(settings: Learning) -> str:
        own = target_of(settings.discriminator_optimizer) if owner == "discriminator" else None
        return own or target_of(settings.optimizer)

    if class_in(then) != class_in(now):
        raise InpaintlabError(f"init_keep: the {owner}'s optimiser was {class_in(then)}, and is now {class_in(now)}")
