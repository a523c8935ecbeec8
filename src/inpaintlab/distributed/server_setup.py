"""Imported first by the fork server, the process from which every rank is forked. No other process may import it."""

import atexit
import gc
import os
import signal
import threading
import time

from inpaintlab.errors import STOP_SIGNALS


def _end_with(parent: int) -> None:
    """A command that has failed at once must not leave the server importing, with the command's output still open."""
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(0)


for _number in STOP_SIGNALS:  # Schedulers signal a whole job, and the server must live to report its ranks' exits.
    signal.signal(_number, signal.SIG_IGN)
gc.disable()  # The libraries are millions of objects, which the collector would walk again and again as they load.
atexit.register(os._exit, 0)  # It has nothing to save, and unloading torch takes a second.
threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
