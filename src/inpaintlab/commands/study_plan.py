"""From a study.yaml and the user's overrides to the cells of the study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import yaml
from pydantic import ValidationError

from inpaintlab.commands.config import CONF
from inpaintlab.commands.jobs import Job, plan
from inpaintlab.commands.overrides import key_of, quote
from inpaintlab.commands.settings import Strict
from inpaintlab.errors import InpaintlabError
from inpaintlab.files.records import digest

SHARED_WITH_BASELINES = ("dataset", "protocol", "image_size")


class Grid(Strict):
    sweep: list[str]
    then: list[str] | None = None  # Each cell is then fine-tuned under these further overrides.


class Study(Strict):
    question: str
    overrides: list[str] = []
    grids: list[Grid]
    baselines: list[Literal["telea", "navier_stokes", "mean"]] = []
    paper: list[str] = []


@dataclass(frozen=True)
class Plan:
    study: Study
    first: list[Job]
    fine_tuned: list[Job]
    baselines: list[Job]

    @property
    def folder(self) -> Path:
        return self.first[0].folder.parent


def read_study(path: Path) -> Study:
    try:
        return Study.model_validate(yaml.safe_load(path.read_bytes()))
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

    first, fine_tuned = [], []
    for grid in study.grids:
        for job in cells(base, grid.sweep, overrides):
            first.append(job)
            if grid.then:
                # The cell's own choice stands for each override that the user sweeps.
                chosen = [item for item in job.overrides if key_of(item) in map(key_of, overrides)]
                fine_tuned += cells(job.overrides, grid.then, chosen, [f"init_from={quote(job.folder)}"])
    if not first:
        raise InpaintlabError(f"{path} has no grids")
    first, fine_tuned = _distinct(first), _distinct(fine_tuned)
    baselines = [
        _baseline(baseline, job)
        for job in _one_for_each_test(first + fine_tuned)
        for baseline in study.baselines
    ]
    return Plan(study, first, fine_tuned, baselines)


def _distinct(jobs: list[Job]) -> list[Job]:
    by_folder: dict[Path, Job] = {}
    for job in jobs:
        if by_folder.setdefault(job.folder, job).settings["steps"] != job.settings["steps"]:
            raise InpaintlabError(
                "Two grids hold cells that differ only in steps. Sweep steps within one grid."
            )
    return list(by_folder.values())


def _test_id(job: Job) -> str:
    return digest([job.settings[key] for key in (*SHARED_WITH_BASELINES, "test_images")])[:8]


def _one_for_each_test(jobs: list[Job]) -> list[Job]:
    return list({_test_id(job): job for job in jobs}.values())


def _baseline(name: str, job: Job) -> Job:
    launching = [item for item in job.overrides if key_of(item).startswith(("hydra", "cluster"))]
    (template,), _ = plan("evaluate", [f"baseline={name}", "dataset=demo", *launching], False, job.config_dir)
    shared = {key: job.settings[key] for key in (*SHARED_WITH_BASELINES, "pretrained", "accelerator")}
    output = job.folder.with_name(f"{name}-{_test_id(job)}")
    return replace(
        template,
        settings=template.settings
        | shared
        | {"max_images": job.settings["test_images"], "output": str(output)},
    )
