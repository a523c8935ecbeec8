"""What rank 0 tells people: the tables, the pictures, the progress bar and the tracker."""

import sys
import time
from typing import Any

from PIL import Image
from tqdm import tqdm

from inpaintlab.images.pictures import save_png
from inpaintlab.storage.run_folder import RunFolder
from inpaintlab.storage.tables import StepLog
from inpaintlab.training.tracking import WandbTracker


class Journal:
    def __init__(
        self, folder: RunFolder, resumed_step: int | None, steps: int, batch_size: int, tracker: WandbTracker | None
    ) -> None:
        self.folder, self.batch_size, self.tracker = folder, batch_size, tracker
        # Timings have their own table, so that the same seed gives the same metrics.csv.
        self.metrics = StepLog(folder.path / "metrics.csv", resumed_step)
        self.timings = StepLog(folder.path / "timing.csv", resumed_step)
        self.bar = tqdm(
            total=steps,
            initial=resumed_step or 0,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
            dynamic_ncols=True,
            bar_format="{percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left{postfix}",
        )
        self.speed: dict[str, float] = {}
        self._steps, self._inside, self._outside = 0, 0.0, 0.0
        self._mark: float | None = None

    def _lap(self) -> float:
        now = time.perf_counter()
        elapsed, self._mark = now - (self._mark or now), now
        return elapsed

    def start_step(self) -> None:
        self._outside += self._lap()

    def end_step(self) -> None:
        self._inside += self._lap()
        self._steps += 1
        self.bar.update()

    def skip_pause(self) -> None:
        """Validating and saving are not part of a step's time."""
        self._lap()

    def log_speed(self, step: int) -> None:
        self._inside += self._lap()  # Fetching the losses has just waited for the device to finish.
        seconds = self._inside + self._outside
        self.speed = {
            "images_per_second": self._steps * self.batch_size / seconds,
            "waiting_share": self._outside / seconds,
        }
        self.timings.append(step, self.speed)
        self._steps, self._inside, self._outside = 0, 0.0, 0.0

    def log(self, step: int, row: dict[str, float], picture: Image.Image | None) -> None:
        self.metrics.append(step, row)
        if self.speed:
            losses = [f"{name[5:]} {value:.3g}" for name, value in row.items() if name.startswith("loss/")]
            self.bar.set_postfix_str(", ".join([f"{self.speed['images_per_second']:.1f} images/s", *losses]), False)
        if picture:
            save_png(picture, self.folder.path / "samples" / f"step-{step:09}.png")
            scores = "  ".join(f"{name[4:]} {value:.4g}" for name, value in row.items() if name.startswith("val/"))
            self.bar.write(f"step {step}  {scores}")
            sys.stdout.flush()
        if self.tracker:
            self.tracker.log(step, row | self.speed, picture)

    def sync(self) -> None:
        self.metrics.sync()

    def close(self, results: dict[str, Any] | None = None) -> None:
        """`results` is None unless the run has finished."""
        self.bar.close()
        if self.tracker:
            self.tracker.finish(results)
            self.tracker = None
