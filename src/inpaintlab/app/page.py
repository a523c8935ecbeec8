"""The page, on Gradio.

Gradio's own image editor sends the whole photo back and forth at each change, which takes seconds at 12 megapixels.
Here the browser sends only the strokes, and gets back only the part that has changed.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from html import escape
from importlib.resources import files
from pathlib import Path
from typing import Any
from urllib.parse import quote

import gradio as gr

from inpaintlab.app.session import MAX_MEGABYTES, Patch, Session
from inpaintlab.errors import InpaintlabError
from inpaintlab.inference.inpainter import Inpainter

ASSETS = files("inpaintlab.app")
SESSION_SECONDS = 24 * 3600


def build_page(models: Mapping[str, Inpainter], scratch: Path) -> gr.Blocks:
    """Build the page. All that it writes lies under `scratch`."""
    working = threading.Lock()  # Visitors share the models, and a fill replaces the files of the one before.

    def open_photo(upload: str | None, earlier: Session | None) -> list[Any]:
        with working, _shown_as_message():
            session = Session(Path(upload), scratch) if upload else None
            if earlier:
                earlier.close()
        return [session, _editor(session) if session else "", "", *no_downloads]

    def fill(session: Session | None, strokes: str) -> list[Any]:
        with working, _shown_as_message():
            if session is None:
                raise InpaintlabError("Upload a photo first")
            patches = session.fill(strokes, models)
        return ["".join(_panel(session, label, patch) for label, patch in zip(models, patches)), *no_downloads]

    def offer(session: Session) -> list[Any]:
        with working:
            paths = session.downloads(list(models)) if session.filled else []
        return [gr.update(value=str(path), interactive=True) for path in paths] or no_downloads

    no_downloads = [gr.update(interactive=False) for _ in range(len(models) + 1)]
    with gr.Blocks(title="inpaintlab", analytics_enabled=False, fill_width=True) as page:
        session = gr.State(time_to_live=SESSION_SECONDS, delete_callback=lambda each: each and each.close())
        strokes = gr.Textbox(visible=False)
        with gr.Row():
            with gr.Column(scale=1, min_width=260):
                upload = gr.File(label=f"Photo, up to {MAX_MEGABYTES} MB", elem_id="upload", height=130)
                gr.Slider(4, 200, 40, step=1, label="Brush", interactive=True, elem_id="brush")
                with gr.Row():
                    filling = gr.Button("Fill", variant="primary", min_width=80)
                    undoing = gr.Button("Undo", min_width=80)
                titles = [*(f"Download {label}" for label in models), "Download the mask"]
                downloads = [gr.DownloadButton(title, interactive=False, size="md") for title in titles]
            with gr.Column(scale=4):
                editor = gr.HTML(elem_id="editor")
        results = gr.HTML(elem_id="results")

        upload.change(open_photo, [upload, session], [session, editor, results, *downloads], show_progress="minimal")
        for button, script in ((filling, "strokesToFill"), (undoing, "strokesAfterUndo")):
            sent = f"(session, _) => [session, {script}()]"
            done = button.click(fill, [session, strokes], [results, *downloads], js=sent, show_progress="minimal")
            done.success(offer, session, downloads, show_progress="hidden")
    return page


def serve(page: gr.Blocks, host: str, port: int) -> None:
    """Start serving in the background. The page loads nothing from other hosts."""
    try:
        page.launch(
            server_name=host,
            server_port=port,
            share=False,
            quiet=True,
            prevent_thread_lock=True,
            max_file_size=f"{MAX_MEGABYTES}mb",
            ssr_mode=False,
            mcp_server=False,
            footer_links=[],
            enable_monitoring=False,
            theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
            css=(ASSETS / "page.css").read_text(),
            head=f"<script>{(ASSETS / 'page.js').read_text()}</script>",
        )
    except OSError as error:
        raise InpaintlabError(f"Cannot listen on {host}, port {port}. Is it taken? Choose another --port.") from error


@contextmanager
def _shown_as_message() -> Iterator[None]:
    try:
        yield
    except InpaintlabError as error:
        raise gr.Error(escape(str(error)), print_exception=False) from error


def _address(path: Path) -> str:
    return f"gradio_api/file={quote(str(path))}"


def _editor(session: Session) -> str:
    size = f'data-width="{session.width}" data-height="{session.height}"'
    return f'<div class="photo"><img src="{_address(session.preview)}" alt="The photo"><canvas {size}></canvas></div>'


def _panel(session: Session, label: str, patch: Patch) -> str:
    shares = {"left": patch.left / session.width, "top": patch.top / session.height}
    shares |= {"width": patch.width / session.width, "height": patch.height / session.height}
    place = ";".join(f"{name}:{100 * share:.5f}%" for name, share in shares.items())
    return (
        f"<figure><figcaption>{escape(label)} <small>Click for actual pixels</small></figcaption>"
        f'<div class="window"><div class="fill" style="--width:{session.width}px">'
        f'<img src="{_address(session.preview)}" alt=""><img class="patch" style="{place}" '
        f'src="{_address(patch.file)}" alt="The fill"></div></div></figure>'
    )
