"""The keys that each command takes, with their types, ranges and explanations. conf/ has the defaults.

A key decides a run's result unless it is marked `Operational`. Give a new deciding key a default here, equal to what
the code did before it: at that value it renames no cell and blocks no resume. In a component, that default is null.
"""

from typing import Any

from pydantic import ValidationError

from inpaintlab.config.fields import NESTED_TEXT, OPERATIONAL, Text
from inpaintlab.config.schema.common import Common, GpuCluster, Protocol, Strict
from inpaintlab.config.schema.evaluation import Evaluate
from inpaintlab.config.schema.training import Adversarial, Benchmark, Check, Learning, Train
from inpaintlab.errors import InpaintlabError

__all__ = ["Adversarial", "Benchmark", "Check", "Common", "Evaluate", "GpuCluster", "Learning", "Protocol", "Train"]

LABELLED_GROUPS = ("model", "size", "recipe", "dataset", "mask")  # With `ablation`, the keys of `labels`.
# Stands for `${hydra:runtime.output_dir}` until the folder, which is named after the settings, is known.
OWN_FOLDER = "/<own folder>"


def text_kind(key: str) -> Text | None:
    """How the schema marks a dotted key, if it does."""
    fields = (schema.model_fields.get(key) for schema in (Train, Evaluate))
    marks = (mark for field in fields if field for mark in field.metadata if isinstance(mark, Text))
    return next(marks, NESTED_TEXT.get(key))


def is_operational(key: str, schema: type[Common] = Train) -> bool:
    """Whether a dotted key only says where, how fast or for how long a job goes."""
    field = schema.model_fields.get(key.partition(".")[0])
    return field is None or OPERATIONAL in field.metadata


def validate[Schema: Strict](schema: type[Schema], settings: dict[str, Any]) -> Schema:
    """The typed settings of a new job. An error names the first key that is wrong."""
    try:
        typed = schema.model_validate(settings)
        typed.require_consistent()
    except ValidationError as error:
        raise InpaintlabError(first_problem(error)) from error
    except ValueError as error:
        raise InpaintlabError(f"Settings: {error}") from error
    return typed


def first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "extra_forbidden":
        return f"Unknown key {key}"
    where = f"{key} is not set" if problem["type"] == "missing" else f"{key}={problem['input']}"
    return f"{where}: {problem['msg'].removeprefix('Value error, ')}"
