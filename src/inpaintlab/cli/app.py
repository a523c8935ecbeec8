"""`inpaintlab app`"""

import os
import signal
import tempfile
import threading
from importlib.util import find_spec
from pathlib import Path

from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.inpainter import load
from inpaintlab.inference.weights import is_graph
from inpaintlab.progress import importing
from inpaintlab.reporting.named import named_models


def app(runs: list[str], *, labels: str | None, allow_class: str | None, host: str, port: int, device: str) -> None:
    """Serve the page until Ctrl-C or SIGTERM. The arguments are the command's."""
    if not find_spec("gradio"):
        raise InpaintlabError('The page needs an extra. In the clone, run: pip install ".[app]"')
    sources = named_models(runs, labels).items()
    models = {label: load(run, device, allow_class=None if is_graph(run) else allow_class) for label, run in sources}
    with tempfile.TemporaryDirectory(prefix="inpaintlab-app-") as scratch:
        # Gradio serves its own folder and no other, so uploads and results lie there and end with it.
        os.environ.update(GRADIO_TEMP_DIR=scratch, GRADIO_ANALYTICS_ENABLED="False", GRADIO_ALLOWED_PATHS="")
        with importing():
            from inpaintlab.app.page import build_page, serve

        page, is_stopped = build_page(models, Path(scratch)), threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: is_stopped.set())
        serve(page, host, port)
        print(f"Open http://{host}:{port} in a browser. Ctrl-C ends the page and deletes its files.", flush=True)
        is_stopped.wait()
        page.close(verbose=False)
