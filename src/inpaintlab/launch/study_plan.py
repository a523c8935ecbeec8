"""From a study.yaml and the user's overrides to the cells of the study."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import AfterValidator, Field, ValidationError

from inpaintlab.components import targets_in
from inpaintlab.config.composer import CONF
from inpaintlab.config.fields import Baseline
from inpaintlab.config.overrides import Overrides, key_of, parse, quote, read_overrides
from inpaintlab.config.schema import Strict, Train, is_operational
from inpaintlab.errors import InpaintlabError
from inpaintlab.launch.plan import Planner
from inpaintlab.runs.identity import deciding_settings
from inpaintlab.spec import JobSpec
from inpaintlab.storage.records import abridge, differences, digest

SHIPPED = CONF.parent / "experiments"  # Beside conf/, in a clone as in the wheel.
TEST_KEYS = ("dataset", "protocol", "image_size", "test_images")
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
    baselines: list[Baseline] = Field(default_factory=list)
    paper: list[str] = Field(default_factory=list)
    example: bool = False  # Ends with a photo, a mask and the `predict` command that fills it.


@dataclass(frozen=True)
class StudyPlan:
    study: Study
    first: list[JobSpec]
    fine_tuned: list[JobSpec]
    baselines: list[JobSpec]
    rescored: list[JobSpec]

    @property
    def folder(self) -> Path:
        return self.first[0].folder.parent


class _UniqueKeys(yaml.SafeLoader):
    """Refuses a key that stands twice, of which PyYAML would keep the last."""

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
    """The file of a study. One that ships with inpaintlab is also found by its name."""
    shipped = SHIPPED / source.name / "study.yaml"
    if not source.exists() and source.parent in (Path(), Path(SHIPPED.name)):
        if not shipped.exists():
            names = ", ".join(sorted(path.parent.name for path in SHIPPED.glob("*/study.yaml")))
            raise InpaintlabError(f"{source} does not exist. These studies ship with inpaintlab: {names}.")
        return shipped
    return source if source.is_file() else source / "study.yaml"


def _layered(*layers: Overrides) -> Overrides:
    """Later layers win. A later choice for a group, such as dataset=demo, drops the earlier settings inside it."""
    merged = Overrides()
    for layer in layers:
        groups = tuple(f"{key}." for key in map(key_of, layer) if (CONF / key).is_dir())
        groups += RECIPE_KEYS if "recipe." in groups else ()
        added = {key_of(line) for line in layer if line.startswith("+") and not isinstance(parse(line).value(), dict)}
        replaced = added | (LENGTH_KEYS if LENGTH_KEYS & set(layer.keys) else set())
        merged = merged.where(lambda key: not key.startswith(groups) and key not in replaced) + layer  # noqa: B023
    return merged


def plan_study(source: Path, words: Sequence[str], config_dir: Path | None) -> StudyPlan:
    """Plan all jobs of a study. It is named after its folder or, if its file is not called study.yaml, after that."""
    path = study_file(source)
    study, name = read_study(path), path.resolve().parent.name if path.name == "study.yaml" else path.stem
    read = partial(read_overrides, multirun=True)
    training, evaluating, typed = Planner("train", config_dir), Planner("evaluate", config_dir), read(words)
    folder = [] if "hydra.sweep.dir" in typed else [f"run_dir={quote(f'${{runs}}/{name}')}"]
    base = _layered(read([f"study={quote(name)}", *folder]), read(study.overrides))

    def drafts(*layers: Overrides, inherited: dict[str, str] | None = None) -> list[JobSpec]:
        plan = training.draft(training.sweep(_layered(*layers), multirun=True), inherited)
        if plan.problems:
            raise InpaintlabError("\n  ".join([f"{len(plan.problems)} cells cannot run:", *plan.problems]))
        return plan.jobs

    def following(spec: JobSpec, changes: list[str], *more: str) -> list[JobSpec]:
        # The user's overrides still come last, each with the value that this cell has for it.
        chosen = Overrides(
            tuple(spec.overrides.keys[key] for key in dict.fromkeys(map(key_of, typed)) if key in spec.overrides)
        )
        inherited = {key: value for key, value in spec.swept.items() if not is_operational(key)}
        return drafts(spec.overrides, read(changes), chosen, read(more), inherited=inherited)

    cells = [(grid, draft) for grid in study.grids for draft in drafts(base, read(grid.sweep), typed)]
    if not cells:
        raise InpaintlabError(f"{path} has no grids")
    first, later, rescored = training.with_folders([draft for _, draft in cells], multirun=True), [], []
    for (grid, draft), spec in zip(cells, first):
        later += following(spec, grid.then, f"init_from={quote(spec.folder)}") if grid.then else []
        for test in following(spec, grid.also_score) if grid.also_score else ():
            _require_only_a_test(test.training, draft.training, path)
            if _test_id(test.training) != _test_id(spec.training):
                rescored.append(_evaluation(evaluating, f"checkpoint={quote(spec.folder)}", spec.folder, test))
    first, fine_tuned = _distinct(first), _distinct(training.with_folders(later, multirun=True))
    tests = {_test_id(spec.training): spec for spec in first + fine_tuned}.values()
    baselines = [
        _evaluation(evaluating, f"baseline={name}", spec.folder.with_name(name), spec)
        for spec in tests
        for name in study.baselines
    ]
    return StudyPlan(study, first, fine_tuned, baselines, _distinct(rescored))


def _distinct(specs: list[JobSpec]) -> list[JobSpec]:
    """Each cell once, although several grids may hold it."""
    by_folder: dict[Path, JobSpec] = {}
    for spec in specs:
        by_folder.setdefault(spec.folder, spec)
    return list(by_folder.values())


def _require_only_a_test(scored: Train, trained: Train, path: Path) -> None:
    changed = differences(*(deciding_settings(each) | {"steps": each.steps} for each in (scored, trained)))
    if groups := sorted({key.partition(".")[0] for key in changed if not key.startswith(TEST_KEYS)}):
        raise InpaintlabError(
            f"{path}: also_score scores the same weights again, so it cannot change {abridge(groups)}. "
            f"It takes {', '.join(TEST_KEYS)}, as in protocol.masks=[center]."
        )


def _test_id(settings: Train) -> str:
    protocol = {key: value for key, value in settings.protocol.model_dump().items() if value is not None}
    dataset = {key: value for key, value in settings.dataset.items() if value is not None or key == "val_list"}
    return digest([dataset, protocol, settings.image_size, settings.test_images])[:8]


def _evaluation(planner: Planner, source: str, named_like: Path, test: JobSpec) -> JobSpec:
    """The job that scores `source` as the training job `test` scores itself, and under the same launcher."""
    template, settings = planner.compose(read_overrides([source, "dataset=demo"], multirun=False)), test.training
    shared = ("dataset", "protocol", "image_size", "pretrained", "accelerator", "allow_large_holes")
    scoring = template.with_settings(
        **{key: getattr(settings, key) for key in shared},
        allow_class=targets_in(settings.model),  # The study itself names them.
        max_images=settings.test_images,
        output=f"{named_like}-{_test_id(settings)}",
        restart=True,
    )
    hydra = test.hydra | {"overrides": template.hydra["overrides"]}
    return replace(scoring, launcher=test.launcher, hydra=hydra, sources=planner.sources_of(scoring))
