"""`init_from`: what a new run takes over from other weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor, nn

from inpaintlab.components import target_of
from inpaintlab.config.schema import Learning, Train, validate
from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.state_dicts import find_network
from inpaintlab.inference.weights import digest_of, is_foreign, locate, misfits, read_weights
from inpaintlab.runs import migrate
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.inputs import model_of
from inpaintlab.runs.record import Model
from inpaintlab.storage.records import abridge
from inpaintlab.storage.state_dicts import read_state_dict
from inpaintlab.training.checkpoint_io import read_training_checkpoint
from inpaintlab.training.freezing import is_named, outline
from inpaintlab.training.module import InpaintingGAN

Tensors = Mapping[str, Tensor]


class Start(NamedTuple):
    """The weights that `init_from` named, the names of the tensors that were loaded, and that in words."""

    model: Model
    loaded: set[str]
    summary: str


def start_from(module: InpaintingGAN, settings: Train) -> Start:
    """Load `init_from` into a new module."""
    start = load_generator(module.inference_generator, settings)
    module.generator.load_state_dict(module.inference_generator.state_dict())
    if not settings.init_keep:
        return start
    path = _checkpoint_of(settings, Path(start.model.source))
    _keep_training_state(module, settings, path, start.loaded)
    return start._replace(summary=f"{start.summary}\nKept the {' and the '.join(settings.init_keep)} of {path}")


def load_generator(generator: nn.Module, settings: Train, offers_leniency: bool = True) -> Start:
    """Load `init_from` into a generator. It may name our own weights or a plain state dict."""
    path, own = locate(str(settings.init_from)), generator.state_dict()
    weights = None if is_foreign(path) else read_weights(path)
    if weights and settings.init_key:
        raise InpaintlabError(f"init_key chooses a part of another project's file, and {path} is one of ours")
    if weights:
        tensors, model = weights.tensors, model_of(weights)
        place = "" if weights.step is None else f" at step {weights.step}"
    else:
        tensors, key = find_network(found := read_state_dict(path), own, path, settings.init_key)
        model, place = Model(source=str(path), digest=digest_of(found)), f", under {key}" * bool(key)
    wanted = _wanted(own, settings.init_only)
    offered = {name: value for name, value in tensors.items() if name in wanted or not settings.init_only}
    # Older files do not count the batches that their normalisation has seen.
    counters = {name for name in wanted if name.endswith("num_batches_tracked") and name not in offered}
    wrong = [name for name in misfits(wanted, offered) if name not in counters]
    chosen = set(wanted) - set(wrong) - counters
    if (wrong and settings.init_strict) or not chosen:
        advice = " init_strict=false loads those that fit." if chosen and offers_leniency else ""
        misfit = weights.misfit_message(wrong) if weights else _misfit_message(f"{path}{place}", wrong, own, offered)
        raise InpaintlabError(misfit + advice)
    generator.load_state_dict({name: tensors[name] for name in chosen}, strict=False)
    is_same_model = weights and weights.architecture.component == settings.generator
    if weights and is_same_model and len(chosen) == len(tensors) and not settings.allow_changed_code:
        weights.require_answer(generator, " allow_changed_code=true starts from them all the same.")
    lines = [f"Loaded {len(chosen):,} tensors from {path}{place}"]
    for what, names in (("Not loaded", own), ("Not used from that file", tensors)):
        if others := [name for name in names if name not in chosen | counters]:
            lines.append(f"{what}: {len(others):,} tensors in {outline(others, depth=2)}")
    return Start(model, chosen, "\n".join(lines))


def _wanted(own: Tensors, patterns: Sequence[str]) -> Tensors:
    for pattern in patterns:
        if not any(is_named(name, pattern) for name in own):
            raise InpaintlabError(f"init_only: nothing is named {pattern}. The generator has {outline(own)}.")
    return {name: own[name] for name in own if not patterns or any(is_named(name, pattern) for pattern in patterns)}


def _misfit_message(source: str, wrong: list[str], own: Tensors, offered: Tensors) -> str:
    def reason(name: str) -> str:
        if name in own and name in offered:
            return f"{name} is {list(offered[name].shape)} there and {list(own[name].shape)} here"
        return f"{name} is {'missing' if name in own else 'extra'}"

    return f"The weights in {source} do not fit this model: {abridge(list(map(reason, wrong)))}."


def _checkpoint_of(settings: Train, weights: Path) -> Path:
    path = RunFolder(weights.parent).last_checkpoint if Path(str(settings.init_from)).is_dir() else weights
    if path.suffix == ".safetensors" or is_foreign(path):
        raise InpaintlabError(f"init_keep needs a run folder or one of its checkpoints, and {path} is neither")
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
