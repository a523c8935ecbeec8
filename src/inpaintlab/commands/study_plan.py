"""From a study.yaml and the user's overrides to the cells of the study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, Field, ValidationError

from inpaintlab.commands.config import CONF
from inpaintlab.commands.jobs import Job, plan
from inpaintlab.commands.overrides import key_of, quote
from inpaintlab.config.schema import Strict
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import digest

TEST_KEYS = ("dataset", "protocol", "image_size")

RECIPE_KEYS = ("losses.", "optimizer.", "adversarial", "discriminator")


def _each_key_once(overrides: list[str]) -> list[str]:
    keys = [key_of(override) for override in overrides]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"{twice[0]} stands twice. To sweep over it, write {twice[0]}=A,B")
    return overrides


Overrides = Annotated[list[str], AfterValidator(_each_key_once)]


class Grid(Strict):
    sweep: Overrides
    then: Overrides | None = None  # Each cell is then fine-tuned under these further overrides.
    also_score: Overrides | None = None  # Each cell is also evaluated under this other protocol.


class Study(Strict):
    question: str
    overrides: Overrides = Field(default_factory=list)
    grids: list[Grid]
    baselines: list[Literal["telea", "navier_stokes", "mean"]] = Field(default_factory=list)
    paper: list[str] = Field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    study: Study
    first: list[Job]
    fine_tuned: list[Job]
    baselines: list[Job]
    rescored: list[Job]

    @property
    def folder(self) -> Path:
        return self.first[0].folder.parent


class _UniqueKeys(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for number, (key, _) in enumerate(node.value):
            if key.value in keys[:number]:
                raise yaml.YAMLError(f"the key {key.value} stands twice, again in line {key.start_mark.line + 1}")
        return super().construct_mapping(node, deep)


def read_study(path: Path) -> Study:
    try:
        return Study.model_validate(yaml.load(path.read_bytes(), _UniqueKeys))
    except ValidationError as error:
        problem = error.errors()[0]
        raise InpaintlabError(f"{path}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from error
    except (OSError, yaml.YAMLError) as error:
        raise InpaintlabError(f"Cannot read the study {path}: {error}") from error


def _layered(*layers: Sequence[str]) -> list[str]:
    """A later choice for a group, such as dataset=demo, drops the earlier settings inside that group."""
    merged: list[str] = []
    for layer in layers:
        groups = tuple(f"{key_of(item)}." for item in layer if (CONF / key_of(item)).is_dir())
        groups += RECIPE_KEYS if "recipe." in groups else ()
        merged = [item for item in merged if not key_of(item).startswith(groups)] + list(layer)
    return merged


def plan_study(source: Path, overrides: Sequence[str], config_dir: Path | None) -> Plan:
    path = source if source.is_file() else source / "study.yaml"
    study, name = read_study(path), path.resolve().parent.name
    base = [f"study={quote(name)}", f"run_dir={quote(f'${{runs}}/{name}')}", *study.overrides]

    def cells(*layers: Sequence[str]) -> list[Job]:
        jobs, problems = plan("train", _layered(*layers), True, config_dir)
        if problems:
            raise InpaintlabError("\n  ".join([f"{len(problems)} cells cannot run:", *problems]))
        return jobs

    def following(job: Job, changes: list[str], *more: str) -> list[Job]:
        # The user's overrides still come last, each with the value that this cell has for it.
        chosen = [item for item in job.overrides if key_of(item) in map(key_of, overrides)]
        return cells(job.overrides, changes, chosen, more)

    first, fine_tuned, rescored = [], [], []
    for grid in study.grids:
        for job in cells(base, grid.sweep, overrides):
            first.append(job)
            if grid.then:
                fine_tuned += following(job, grid.then, f"init_from={quote(job.folder)}")
            for other in following(job, grid.also_score) if grid.also_score else ():
                if _test_id(other) != _test_id(job):
                    rescored.append(_evaluation(f"checkpoint={quote(job.folder)}", job.folder.name, other))
    if not first:
        raise InpaintlabError(f"{path} has no grids")
    first, fine_tuned = _distinct(first), _distinct(fine_tuned)
    tests = {_test_id(job): job for job in first + fine_tuned}.values()
    baselines = [_evaluation(f"baseline={name}", name, job) for job in tests for name in study.baselines]
    return Plan(study, first, fine_tuned, baselines, rescored)


def _distinct(jobs: list[Job]) -> list[Job]:
    by_folder: dict[Path, Job] = {}
    for job in jobs:
        if by_folder.setdefault(job.folder, job).settings["steps"] != job.settings["steps"]:
            raise InpaintlabError("Two grids hold cells that differ only in steps. Sweep steps within one grid.")
    return list(by_folder.values())


def _test_id(job: Job) -> str:
    protocol = {key: value for key, value in job.settings["protocol"].items() if value is not None}
    dataset = {key: value for key, value in job.settings["dataset"].items() if value is not None or key == "val_list"}
    return digest([dataset, protocol, job.settings["image_size"], job.settings["test_images"]])[:8]


def _evaluation(source: str, name: str, test: Job) -> Job:
    """Scores `source` as the training job `test` scores itself."""
    launching = [item for item in test.overrides if key_of(item).startswith(("hydra", "cluster"))]
    (template,), _ = plan("evaluate", [source, "dataset=demo", *launching], False, test.config_dir)
    shared = {key: test.settings[key] for key in (*TEST_KEYS, "pretrained", "accelerator", "allow_large_holes")}
    shared["allow_class"] = test.settings["model"]["_target_"]  # The study itself names it.
    output = test.folder.with_name(f"{name}-{_test_id(test)}")
    own = {"max_images": test.settings["test_images"], "output": str(output), "restart": True}
    return replace(template, settings=template.settings | shared | own)
