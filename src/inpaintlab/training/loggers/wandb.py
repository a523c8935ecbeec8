"""Lightning's W&B logger, with one W&B run for a run folder however often it starts."""

import math
import signal
import sys
import time
from collections.abc import Mapping
from typing import Any

from lightning.pytorch.loggers import WandbLogger
from PIL import Image

from inpaintlab.errors import Interrupted
from inpaintlab.runs.record import Run
from inpaintlab.tracking import contents
from inpaintlab.tracking.connection import Connection, new_id
from inpaintlab.tracking.options import default_names, init_arguments
from inpaintlab.training.loggers.base import FinishingLogger, LoggedRun, in_updates

STOP_SECONDS = 10  # For all that is left to send after a signal or an error.
KILLED = 255  # The exit code that W&B shows as such.


class Wandb(FinishingLogger, WandbLogger):  # type: ignore[misc]
    """One history row for each logged step, on the axis `step`. Further options go to `wandb.init`.

    The run folder is the record: whenever the server is reached, it is first sent the rows that it lacks.
    """

    def __init__(self, run: LoggedRun, upload_weights: bool = False, **options: Any) -> None:
        self.folder, self.upload_weights = run.folder, upload_weights
        self.row: dict[str, Any] = {}
        self.last_sent = self.sent_before = run.step or -1  # Steps: so far, and before the connection was opened.
        self.best = contents.BestScores(run.settings.monitor, run.settings.protocol.model_dump())
        self.cost: dict[str, int] = {}

        status = run.folder.status()
        config = run.settings.model_dump() | {"seed_group": contents.seed_group(Run.read(run.folder))}
        defaults = default_names(options, run.folder) | status.wandb_place
        defaults |= {"name": run.settings.name or defaults["name"], "notes": run.settings.notes}
        defaults["group"] = run.settings.study or defaults["group"]
        defaults |= {"id": status.wandb_id or new_id(), "job_type": "train", "config": config}
        self.connection = Connection(init_arguments(options, defaults))
        run.folder.update_status(wandb_id=self.version)  # The server may keep a run whose start is cut short.
        self.connection.open()
        super().__init__(save_dir=run.folder.path, project=self.connection.arguments["project"])
        self._catch_up(run.step or -1)

    @property
    def experiment(self) -> Any:
        """The client's run or, while there is none, one that takes everything and keeps nothing."""
        return self.connection.run or self.connection.wandb.init(mode="disabled", reinit="create_new")

    @property
    def version(self) -> str:
        return self.connection.arguments["id"]

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        metrics, step = in_updates(metrics, step)
        if step is not None and step != self.row.get("step", step):
            self._send_row()
        self.row |= metrics if step is None else metrics | {"step": step}

    def log_picture(self, picture: Image.Image, step: int) -> None:
        """It is in the run folder too, and is sent from there with its row."""

    def log_parameter_count(self, count: int) -> None:
        self.cost = {"parameters": count}
        self.connection.send(lambda run: run.summary.update(self.cost))

    def finish(self, results: Mapping[str, Any] | None) -> None:
        """`results` is None while the signal or error that ended the run is being raised."""
        cause = None if results else sys.exception()
        if not results:
            self.connection.deadline = time.monotonic() + STOP_SECONDS
        try:
            self._send_row()
            self._end(results, cause)
            if self.connection.reopen(is_final=bool(results)):
                self._catch_up(math.inf)
                self._end(results, cause)
        finally:
            self.connection.leave()

    def _catch_up(self, last_step: float) -> None:
        """Follows each opening of the connection."""
        self.connection.send(self._introduce)
        for row in contents.stored_rows(self.folder):
            if row["step"] <= last_step:
                self.row = row
                self._send_row()
        self.connection.send(lambda run: run.summary.update(self.best.summary | self.cost))

    def _introduce(self, run: Any) -> None:
        if not run.disabled:
            place = {"project": run.project, "entity": run.entity or None, "name": run.name, "group": run.group or None}
            self.folder.update_status(wandb_id=run.id, wandb_place=place)
        run.define_metric("*", step_metric="step")
        self.sent_before = run.summary.get("step", -1) if self.connection.is_online else self.last_sent

    def _send_row(self) -> None:
        row, self.row = self.row, {}
        has_improved = self.best.note(row)

        def send(run: Any) -> None:
            picture = self.folder.path / "samples" / f"step-{row.get('step', -1):09}.png"
            if picture.exists():
                row["samples"] = self.connection.wandb.Image(str(picture), caption="masked, coarse, final, original")
            run.log(row)
            self.last_sent = max(self.last_sent, row.get("step", -1))
            if has_improved:
                run.summary.update(self.best.summary)

        if row and row.get("step", math.inf) > self.sent_before:  # After a kill, some steps are done twice.
            self.connection.send(send)

    def _end(self, results: Mapping[str, Any] | None, cause: BaseException | None) -> None:
        send, exit_code = self.connection.send, 0 if results else 1
        if results:
            send(lambda run: contents.log_scores(run, results))
            send(lambda run: contents.log_pictures(run, self.folder))
            if self.upload_weights:
                send(lambda run: contents.log_weights(run, self.folder, results))
        elif isinstance(cause, Interrupted) and self._is_pre_emption(cause.signal_number):
            send(lambda run: run.mark_preempting())
            exit_code = 128 + cause.signal_number
        elif isinstance(cause, (Interrupted, KeyboardInterrupt)):
            exit_code = KILLED
        else:
            send(lambda run: run.write_logs(f"error: {cause}"))
        send(lambda run: contents.save_log(run, self.folder))
        self.connection.close(exit_code)

    def _is_pre_emption(self, number: int) -> bool:
        """A sweep repeats a pre-empted trial, so the SIGTERM with which its agent ends a poor one must not count.

        A scheduler's SIGTERM reaches the client's service too.
        """
        is_of_agent = bool(self.connection.send(lambda run: run.sweep_id)) and not self.connection.was_lost
        return number != signal.SIGINT and not (number == signal.SIGTERM and is_of_agent)
