"""A stored run: its identity, its inputs' contents and its history, as config.yaml and identity.json hold them."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from inpaintlab.config.schema import Train, first_problem
from inpaintlab.errors import InpaintlabError
from inpaintlab.runs import migrate
from inpaintlab.runs.folder import RunFolder, Status
from inpaintlab.runs.identity import RunIdentity
from inpaintlab.storage.atomic import write_json
from inpaintlab.storage.records import FORMAT_VERSION, Flat, differences, read_record

Changes = dict[str, tuple[Any, Any]]  # For each key, its value in the stored run and its value now.


class Model(BaseModel):
    """Some weights, and the run that made them. None means not known."""

    source: str
    digest: str | None = None
    step: int | None = None
    run: "Run | None" = None


class Run(RunIdentity, frozen=True):
    """A run as it is recorded. What an older format did not record is absent, and is taken to be unchanged.

    Attributes:
        data: The training side of the split, from split.json.
        masks: A digest of each folder of masks, by the key that names it.
        start: The weights of `init_from`.
        pretrained: A digest of the files that `pretrained` names, and one of the networks that were loaded.
        validated_with: The `validation` settings of its steps, if only its test has been changed since.
        history: What held for its earlier steps, where that was changed on the way.
        stopped_at: The step at which a limit or a callback ended it, from status.json.
    """

    data: dict[str, Any] | None = None
    masks: dict[str, str] = Field(default_factory=dict)
    start: Model | None = None
    pretrained: dict[str, str] = Field(default_factory=dict)
    validated_with: Flat | None = None
    history: list[str] = Field(default_factory=list)
    stopped_at: int | None = None
    origin: migrate.Origin = migrate.Origin()

    @staticmethod
    def read(folder: RunFolder, descendants: tuple[Path, ...] = ()) -> "Run":
        """`descendants` holds the runs that started from this one and are being read, which ends any circle."""
        split, identity, status = folder.path / "split.json", folder.path / "identity.json", folder.status()
        record = read_record(identity) if identity.exists() else {}
        record["data"] = read_record(split).get("train") if split.exists() else None
        record["stopped_at"] = status.step if status.state == "finished" and status.stopped_short_of else None
        return Run.of_record(folder.read_settings(), record, folder, descendants)

    @staticmethod
    def of_record(
        settings: Mapping[str, Any], record: Mapping[str, Any], folder: RunFolder, descendants: tuple[Path, ...] = ()
    ) -> "Run":
        """From stored settings and the rest of the record, in any format. `folder` is where the run lies or lay."""
        try:
            run = Run.model_validate(migrate.run_record(settings, record, folder.path))
        except ValidationError as error:
            raise InpaintlabError(f"The records of {folder.path} are damaged. {first_problem(error)}") from error
        except (AttributeError, LookupError, TypeError) as error:
            raise InpaintlabError(f"The records of {folder.path} are damaged: {error!r}") from error
        if run.start and not run.start.digest and not run.start.run:
            parent = run_at(run.start.source, beside=folder.path)
            if parent and parent.path not in (folder.path, *descendants):
                with suppress(InpaintlabError):  # Damage to one run must not spread to another.
                    run.start.run = Run.read(parent, (folder.path, *descendants))
        return run

    def write(self, folder: RunFolder) -> None:
        """Write the record in today's format. split.json and status.json have writers of their own."""
        own = self.model_dump(exclude={"settings", "data", "stopped_at"})
        write_json(folder.path / "identity.json", {"format_version": FORMAT_VERSION, **own})
        folder.write_settings(self.settings.model_dump())

    def adopt(self, job: RunIdentity) -> RunIdentity:
        """The job as it applies to this run: it keeps the run's labels, and what the run's format did otherwise."""
        changes = {key: getattr(self.settings, key) for key in ("name", "notes") if getattr(job.settings, key) is None}
        settings = job.settings.model_copy(update=changes)
        if self.origin.format < FORMAT_VERSION:
            continued = migrate.continued(self.origin, self.settings.model_dump(), settings.model_dump())
            settings = type(settings).model_validate(continued)
        return job if settings == job.settings else job.replaced(settings=settings)

    def has_trained(self, job: RunIdentity, status: Status) -> bool:
        """Whether the job leaves no step to take: the run has reached its `steps`, or its own limits have ended it."""
        steps = job.settings.steps
        is_lifted = self.limits != job.limits or self.removed_callbacks(job)
        return status.step == steps or (status.stopped_short_of == steps and not is_lifted)

    def changed_settings(self, job: RunIdentity, status: Status) -> Changes:
        """The settings that make the job another run."""
        old, new = self.training, job.training
        if not self.has_trained(job, status):
            old, new = old | (self.validated_with or self.validation), new | job.validation
        elif status.step == job.settings.steps:  # A callback that it never had might have ended it sooner.
            new = new | {key: job.limits[key] for key in job.limits.keys() - self.limits if key.endswith("_target_")}
        return {key: (old.get(key), new.get(key)) for key in differences(old, new)}

    def changed_code(self, job: RunIdentity) -> list[str]:
        """The keys of the components whose code has been edited, and of callbacks that were added or changed."""
        edited = [key for key in self.code if job.code.get(key, self.code[key]) != self.code[key]]
        known = {key: value for key, value in job.callbacks.items() if self.origin.has_recorded(key)}
        changed = [_callback_of(key) for key, value in known.items() if self.callbacks.get(key) != value]
        return list(dict.fromkeys(edited + changed))

    def removed_callbacks(self, job: RunIdentity) -> list[str]:
        """The callbacks that could change this run, and that the job does not have."""
        present = {*(f"callbacks.{name}" for name, each in job.settings.callbacks.items() if each), *job.callbacks}
        return sorted(set(map(_callback_of, self.callbacks)) - present)


def _callback_of(key: str) -> str:
    return ".".join(key.split(".")[:2]) if key.startswith("callbacks.") else key


def settings_of(folder: RunFolder) -> Train:
    """Only the settings of a stored run. They can be read although its other records are damaged."""
    return Run.of_record(folder.read_settings(), {}, folder).settings


def run_at(source: str, beside: Path) -> RunFolder | None:
    """The run that `init_from=source` names. If a study has moved, it lies beside the run that started from it."""
    path = Path(source)
    named = RunFolder.around(path).path if path.suffix in (".ckpt", ".safetensors") else path
    folder = RunFolder(named if named.exists() else beside.parent / named.name)
    return folder if folder.is_run() else None
