"""What makes two jobs the same run: their deciding settings, their code and the callbacks that can change the result.

The contents of the data, the masks and the starting weights count too. They are compared in `inputs.py`, because
the machine that plans a job need not have them.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from pydantic import BaseModel

from inpaintlab.components import Component, components_in, find_class, path_arguments, target_of, targets_in
from inpaintlab.config.schema import OWN_FOLDER, Common, Train, is_operational
from inpaintlab.runs.code import CodeReader
from inpaintlab.storage.records import Flat, leaves

DATASET_PLACES = ("dataset.root", "dataset.val_list", "dataset.train_list", "dataset.train.root", "dataset.val.root")
TEST_KEYS = ("protocol.", "test_images")
VALIDATION_KEYS = ("protocol.masks.", "protocol.own_masks", "protocol.seed", "protocol.composited")


class RunIdentity(BaseModel, frozen=True):
    """The part of a run's identity that is known when its job is planned.

    Attributes:
        code: A fingerprint of each deciding component's code, by its key.
        callbacks: The settings of the callbacks that can change the result.
        limits: The settings of whatever can only end the run early. Like `steps`, they may be lifted.
        pinned: The keys by which a sweep tells it from other cells. A job with other values does not take it over.
    """

    settings: Train
    code: dict[str, str] = {}
    callbacks: Flat = {}
    limits: Flat = {}
    pinned: list[str] = []

    @staticmethod
    def of(settings: Train, reader: CodeReader, passed: Sequence[object] = ()) -> "RunIdentity":
        """`passed` holds callbacks that were passed from Python, which are known by their class."""
        configured = {f"callbacks.{name}": each for name, each in settings.callbacks.items() if each}
        classes = {key: find_class(target_of(each)) for key, each in configured.items()}
        components = code_components(settings)
        by_role: dict[str, Flat] = {"observer": {}, "limit": {}, "actor": {}}
        by_role["limit"] |= leaves(settings.max_time, "trainer.max_time")
        for key, callback in configured.items():
            role = role_of(classes[key])
            own_paths = OWN_FOLDER, str(settings.run_dir)  # They differ among seeds.
            by_role[role] |= {name: x for name, x in leaves(callback, key).items() if not str(x).startswith(own_paths)}
            components |= {key: callback} if role == "actor" else {}
        for each in passed:
            by_role[role_of(type(each))][f"passed.{type(each).__qualname__}"] = getattr(each, "patience", True)
        code = {key: reader.fingerprint(targets_in(component)) for key, component in components.items()}
        return RunIdentity(settings=settings, code=code, callbacks=by_role["actor"], limits=by_role["limit"])

    def replaced(self, **changes: Any) -> Self:
        """A copy with other values. `model_copy` would keep what the cached properties hold."""
        return type(self)(**{name: getattr(self, name) for name in type(self).model_fields} | changes)

    @cached_property
    def places(self) -> Flat:
        """The paths of the inputs, which are known by their contents and may move."""
        components = components_in(self.settings.model_dump(include={"mask", "avoided_masks", "protocol"}))
        masks = [f"{key}.{name}" for key, component in components for name in path_arguments(target_of(component))]
        return {key: path for key, path in self._flat.items() if key in ("init_from", *DATASET_PLACES, *masks)}

    @cached_property
    def training(self) -> Flat:
        """The settings that decide the weights and the choice of best.ckpt."""
        flat = {key: value for key, value in self._without_places.items() if not key.startswith(TEST_KEYS)}
        return flat | ({"init_from": "some weights"} if self.settings.init_from else {})

    @cached_property
    def recipe(self) -> Flat:
        """The settings that decide the weights, apart from the seed. Seeds of one run share it."""
        return {key: value for key, value in self.training.items() if key not in ("seed", "val_images", "monitor")}

    @cached_property
    def training_code(self) -> dict[str, str]:
        """The fingerprints of the code that makes the weights, as opposed to the test's."""
        return {key: fingerprint for key, fingerprint in self.code.items() if not key.startswith(TEST_KEYS)}

    @cached_property
    def test(self) -> Flat:
        """The settings of the test at the end. They can change without a step being trained again."""
        return {key: value for key, value in self._without_places.items() if key.startswith(TEST_KEYS)}

    @cached_property
    def validation(self) -> Flat:
        """The part of the test that validation uses too, and that must stay the same while a run trains."""
        keys = *VALIDATION_KEYS, f"protocol.extra_metrics.{self.settings.monitor}."
        return {key: value for key, value in self.test.items() if key.startswith(keys)}

    @cached_property
    def _flat(self) -> Flat:
        return deciding_settings(self.settings)

    @cached_property
    def _without_places(self) -> Flat:
        return {key: value for key, value in self._flat.items() if key not in self.places}


def deciding_settings(settings: Common) -> Flat:
    """All settings that are not operational, by dotted key. Null and the schema's defaults count as absent."""
    schema = type(settings)
    flat: Flat = {}
    for key, value in settings.model_dump().items():
        if not is_operational(key, schema) and value != schema.model_fields[key].default:
            flat |= leaves(value, key)
    return flat


def code_components(settings: Train) -> dict[str, Component]:
    """The components whose code decides a run's result, by their key. A dataset is known by its images instead."""
    protocol = settings.protocol
    found: dict[str, Mapping[str, Any] | None] = {"model": settings.generator, "optimizer": settings.optimizer}
    found |= {
        "module": settings.module,
        "schedule": settings.schedule,
        "mask": settings.mask,
        "augment": settings.augment,
    }
    found |= {f"losses.{name}": term.component for name, term in settings.losses.items() if term.weight}
    found |= {f"protocol.masks.{name}": masks for name, masks in protocol.masks.items()}
    found |= {f"protocol.extra_metrics.{name}": each.component for name, each in (protocol.extra_metrics or {}).items()}
    if settings.adversarial and settings.is_adversarial:
        found |= {"discriminator": settings.discriminator, "adversarial.loss": settings.adversarial.loss}
        found["discriminator_optimizer"] = settings.discriminator_optimizer
        found["discriminator_augment"] = settings.discriminator_augment
    return {key: dict(component) for key, component in found.items() if component and targets_in(component)}


def role_of(kind: Any) -> str:
    """Whether a callback only watches, only ends a run, or may change it. A class says so with `changes_result`."""
    from lightning.pytorch import callbacks as stock

    observers = stock.Checkpoint, stock.ProgressBar, stock.ModelSummary
    monitors = stock.LearningRateMonitor, stock.DeviceStatsMonitor, stock.ThroughputMonitor
    declared = getattr(kind, "changes_result", None)
    if declared or not isinstance(kind, type):
        return "actor"
    if issubclass(kind, (stock.EarlyStopping, stock.Timer)) or getattr(kind, "stops_early", False):
        return "limit"
    return "observer" if declared is False or issubclass(kind, (*observers, *monitors)) else "actor"
