"""Which of a job's settings decide its result, and which only say where its inputs lie."""

from collections.abc import Iterator, Mapping
from typing import Any

from inpaintlab.config.schema import OPERATIONAL, Common, Train

MASK_FOLDERS = ("inpaintlab.masks.MaskFolder", "inpaintlab.masks.NvidiaTrain")
DATASET_PLACES = ("dataset.root", "dataset.val_list", "dataset.train_list", "dataset.train.root", "dataset.val.root")
OF_SCORING = ("protocol.", "test_images", "val_images", "monitor")  # These leave the weights as they are.
OBSERVERS = ("LearningRateMonitor", "DeviceStatsMonitor", "ModelCheckpoint", "ModelSummary", "ProgressBar")

Flat = dict[str, Any]


def is_operational(key: str, schema: type[Common] = Train) -> bool:
    field = schema.model_fields.get(key.partition(".")[0])
    return field is None or OPERATIONAL in field.metadata


def _leaves(node: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, list) and any(isinstance(item, Mapping) for item in node):  # A mixture's regimes
        node = dict(enumerate(node))
    if isinstance(node, Mapping):
        for name, value in node.items():
            yield from _leaves(value, f"{key}.{name}")
    elif node is not None:
        yield key, node


def with_places(settings: Mapping[str, Any], schema: type[Common] = Train) -> Flat:
    """All that is not operational, by dotted key. Null and the schema's defaults count as absent."""
    kept = (key for key in settings if not is_operational(key, schema))
    changed = (key for key in kept if settings[key] != schema.model_fields[key].default)
    return {name: value for key in changed for name, value in _leaves(settings[key], key)}


def places(settings: Mapping[str, Any]) -> Flat:
    """The paths of those inputs that are known by their contents."""
    flat = with_places(settings)
    return {
        key: value
        for key, value in flat.items()
        if key in ("init_from", *DATASET_PLACES)
        or (key.endswith(".root") and flat.get(key.removesuffix("root") + "_target_") in MASK_FOLDERS)
    }


def deciding(settings: Mapping[str, Any]) -> Flat:
    """The settings that decide a training run's result, wherever its inputs lie."""
    paths = places(settings)
    flat = {key: value for key, value in with_places(settings).items() if key not in paths}
    return flat | ({"init_from": "some weights"} if "init_from" in paths else {})


def interventions(settings: Mapping[str, Any]) -> Flat:
    """The callbacks and the time limit, which may change the weights or end a run. Lightning's observers cannot.

    Paths inside the run's own folder are left out, because they differ among seeds.
    """
    found = {"trainer.max_time": (settings.get("trainer") or {}).get("max_time")}
    for name, part in (settings.get("callbacks") or {}).items():
        target = str((part or {}).get("_target_"))
        if part and not (target.startswith("lightning.") and target.endswith(OBSERVERS)):
            found[f"callbacks.{name}"] = part
    leaves = (leaf for key, part in found.items() for leaf in _leaves(part, key))
    return {key: value for key, value in leaves if not str(value).startswith(str(settings["run_dir"]))}


def generator_part(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The model, inside its pre-fill if it has one."""
    return settings["prefill"] | {"network": settings["model"]} if settings.get("prefill") else settings["model"]


def discriminator_part(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The projected one is told where its weights lie, which is no setting of the run."""
    part = settings["discriminator"] or {}
    is_projected = part.get("_target_") == "inpaintlab.discriminators.Projected"
    return part | {"pretrained": settings["pretrained"]} if is_projected else part


def code_parts(settings: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The parts whose code decides a training run's result, by their key. A dataset is known by its images."""
    parts = {key: settings.get(key) for key in ("model", "optimizer", "schedule", "mask", "augment")}
    parts["model"] = generator_part(settings)
    parts |= {f"losses.{name}": term for name, term in settings["losses"].items() if term["weight"]}
    parts |= {f"protocol.masks.{name}": part for name, part in settings["protocol"]["masks"].items()}
    if (settings.get("adversarial") or {}).get("weight"):
        parts["discriminator"] = discriminator_part(settings)
        parts["adversarial.loss"] = settings["adversarial"]["loss"]
        own = {key: value for key, value in (settings["discriminator_optimizer"] or {}).items() if value is not None}
        parts["discriminator_optimizer"] = own if "_target_" in own else settings["optimizer"] | own
        parts["discriminator_augment"] = settings.get("discriminator_augment")
    return {key: part for key, part in parts.items() if part}


def targets_of(part: Mapping[str, Any]) -> list[str]:
    return sorted({str(value) for key, value in _leaves(part, "") if key.endswith("._target_")})
