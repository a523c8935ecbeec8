"""From a study.yaml and the user's overrides to the cells of the study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import AfterValidator, Field, ValidationError

from inpaintlab.config.composer import CONF
from inpaintlab.config.overrides import Overrides, key_of, quote, read_overrides
from inpaintlab.config.schema import Strict
from inpaintlab.config.settings import is_operational, targets_of
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.jobs import Job
from inpaintlab.launch.plan import Planner
from inpaintlab.storage.records import digest

SHIPPED = CONF.parent / "experiments"  # Beside conf/, in a clone as in the wheel.
TEST_KEYS = ("dataset", "protocol", "image_size")
LENGTH_KEYS = {"steps", "epochs"}
RECIPE_KEYS = ("losses.", "optimizer.", "adversarial", "discriminator")


def _each_key_once(overrides: list[str]) -> list[str]:
    keys = [key_of(override) for override in overrides]
    if twice := [key for key in keys if keys.count(key) > 1]:
        raise ValueError(f"{twice[0]} stands twice. To sweep over it, write {twice[0]}=A,B")
    return overrides


Words = Annotated[list[str], AfterValidator(_each_key_once)]


class Grid(Strict):
    sweep: Words
    then: Words | None = None  # Each cell is then fine-tuned under these further overrides.
    also_score: Words | None = None  # Each cell is also evaluated under this other protocol.


class Study(Strict):
    question: str
    overrides: Words = Field(default_factory=list)
    grids: list[Grid]
    baselines: list[Literal["telea", "navier_stokes", "mean"]] = Field(default_factory=list)
    paper: list[str] = Field(default_factory=list)
    example: bool = False  # Ends with a photo, a mask and the `predict` command that fills it.


@dataclass(frozen=True)
class StudyPlan:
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


def study_file(source: Path) -> Path:
    """A study that ships with inpaintlab is also found by its name."""
    shipped = SHIPPED / source.name / "study.yaml"
    if not source.exists() and source.parent in (Path(), Path(SHIPPED.name)):
        if not shipped.exists():
            names = ", ".join(sorted(path.parent.name for path in SHIPPED.glob("*/study.yaml")))
            raise InpaintlabError(f"{source} does not exist. These studies ship with inpaintlab: {names}.")
        return shipped
    return source if source.is_file() else source / "study.yaml"


def _layered(*layers: Overrides) -> Overrides:
    """A later choice for a group, such as dataset=demo, drops the earlier settings inside that group."""
    merged: Overrides = {}
    for layer in layers:
        groups = tuple(f"{key}." for key in layer if (CONF / key).is_dir())
        groups += RECIPE_KEYS if "recipe." in groups else ()
        lengths = LENGTH_KEYS if LENGTH_KEYS & set(layer) else set()
        merged = {key: text for key, text in merged.items() if not key.startswith(groups) and key not in lengths}
        merged |= layer
    return merged


def plan_study(source: Path, words: Sequence[str], config_dir: Path | None) -> StudyPlan:
    path = study_file(source)
    study, name = read_study(path), path.resolve().parent.name
    read = partial(read_overrides, multirun=True)
    training, evaluating, typed = Planner("train", config_dir), Planner("evaluate", config_dir), read(words)
    base = read([f"study={quote(name)}", f"run_dir={quote(f'${{runs}}/{name}')}", *study.overrides])
    if "hydra.sweep.dir" in typed:
        del base["run_dir"]

    def cells(*layers: Overrides, inherited: dict[str, str] | None = None) -> list[Job]:
        plan = training.plan(training.sweep(_layered(*layers), multirun=True), inherited)
        if plan.problems:
            raise InpaintlabError("\n  ".join([f"{len(plan.problems)} cells cannot run:", *plan.problems]))
        return plan.jobs

    def following(job: Job, changes: list[str], *more: str) -> list[Job]:
        # The user's overrides still come last, each with the value that this cell has for it.
        chosen = {key: override for key, override in job.overrides.items() if key in typed}
        inherited = {key: value for key, value in job.swept.items() if not is_operational(key)}
        return cells(job.overrides, read(changes), chosen, read(more), inherited=inherited)

    first, fine_tuned, rescored = [], [], []
    for grid in study.grids:
        for job in cells(base, read(grid.sweep), typed):
            first.append(job)
            if grid.then:
                fine_tuned += following(job, grid.then, f"init_from={quote(job.folder)}")
            for other in following(job, grid.also_score) if grid.also_score else ():
                if _test_id(other) != _test_id(job):
                    rescored.append(_evaluation(evaluating, f"checkpoint={quote(job.folder)}", job.folder.name, other))
    if not first:
        raise InpaintlabError(f"{path} has no grids")
    first, fine_tuned = _distinct(first), _distinct(fine_tuned)
    tests = {_test_id(job): job for job in first + fine_tuned}.values()
    baselines = [_evaluation(evaluating, f"baseline={name}", name, job) for job in tests for name in study.baselines]
    return StudyPlan(study, first, fine_tuned, baselines, rescored)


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


def _evaluation(planner: Planner, source: str, name: str, test: Job) -> Job:
    """Scores `source` as the training job `test` scores itself, and under the same launcher."""
    template = planner.job(read_overrides([source, "dataset=demo"], multirun=False))
    shared = {key: test.settings[key] for key in (*TEST_KEYS, "pretrained", "accelerator", "allow_large_holes")}
    shared["allow_class"] = targets_of(test.settings["model"])  # The study itself names them.
    output = test.folder.with_name(f"{name}-{_test_id(test)}")
    own = {"max_images": test.settings["test_images"], "output": str(output), "restart": True}
    hydra = test.hydra | {"overrides": template.hydra["overrides"]}
    return replace(template, settings=template.settings | shared | own, hydra=hydra)
