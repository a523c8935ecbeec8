"""Signs that this process gets on with its work, for the thread that watches for a hang."""

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

# No time limit fits these: compiling, reading a whole dataset, and a person at the debugger's prompt.
UNBOUNDED = {
    "torch._dynamo.convert_frame",
    "torch._inductor.compile_fx",
    "importlib._bootstrap",  # The compiler is imported within the first step, perhaps from a cold file server.
    "inpaintlab.images.contents",
    "bdb",
}
LIBRARIES = {"torch", "lightning", *sys.stdlib_module_names}

batches = 0  # Taken from any loader so far.
open_loaders = 0  # While there is one, batches must keep coming.


@contextmanager
def expecting_batches() -> Iterator[None]:
    global open_loaders
    note_batch()
    open_loaders += 1
    try:
        yield
    finally:
        open_loaders -= 1


def note_batch() -> None:
    global batches
    batches += 1


def is_at_unbounded_work() -> bool:
    """In any thread, since a GPU's backward pass is compiled in one of its own."""
    frames = (frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
    return any(frame.f_globals.get("__name__") in UNBOUNDED for frame in frames)


def place() -> str:
    """Where the main thread is, in our code or the user's."""
    top = sys._current_frames().get(threading.main_thread().ident or 0)
    for frame, line in traceback.walk_stack(top) if top else ():
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("torch.utils.data"):
            return "waiting for the loader"
        if module.startswith("torch.distributed"):
            return "waiting for other ranks"
        if module.partition(".")[0] not in LIBRARIES:
            return f"in {frame.f_code.co_name} at {frame.f_code.co_filename}:{line}"
    return "in a library"
