"""Writing the report in all its formats."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import UnreadableImage, read_photo
from inpaintlab.images.pictures import GAP
from inpaintlab.progress import waiting
from inpaintlab.reporting import formats, tables
from inpaintlab.reporting.charts import charts, colour
from inpaintlab.reporting.gather import gather
from inpaintlab.reporting.rows import Row, by_protocol
from inpaintlab.storage.atomic import write_text
from inpaintlab.storage.ownership import holds, require_replaceable
from inpaintlab.storage.tables import csv_text


def require_usable_report(output: Path) -> None:
    """Raise if a report would replace somebody's files. The page is written first, and marks the others as ours."""
    files = [output / f"report.{suffix}" for suffix in ("html", "md", "tex", "csv")]
    require_replaceable(files, holds(files[0], b"<title>inpaintlab report</title>"))


def write_report(
    roots: Sequence[Path], output: Path, baseline: str | None = None, papers: Sequence[str] = (), question: str = ""
) -> str:
    """Writes report.md, .csv, .tex and .html, and returns the Markdown."""
    require_usable_report(output)
    found = gather(roots)
    protocols, repeats = by_protocol(found.results)
    labels = [row.label for rows in protocols.values() for row in rows]
    if baseline and baseline not in labels:
        raise InpaintlabError(f"No row is named {baseline!r}. The rows are: {'; '.join(dict.fromkeys(labels))}")

    opening = [tables.problem_table(found.failed)] if found.failed else []
    opening += [tables.protocol_table(protocols)] if len(protocols) > 1 else []
    with waiting("comparing and drawing"):
        parts = [_part(key, rows, baseline) for key, rows in protocols.items()]
    closing = [tables.left_out_table(found.left_out + repeats)] if found.left_out or repeats else []
    closing += tables.reported_tables(papers)
    everything = [*opening, *(table for part in parts for table in part["tables"]), *closing]

    environment = jinja2.Environment(loader=jinja2.PackageLoader("inpaintlab.reporting", "."), autoescape=True)
    page = environment.get_template("page.html.jinja").render(
        question=question, opening=opening, parts=parts, closing=closing
    )
    text = formats.markdown(everything)
    write_text(output / "report.html", page)
    write_text(output / "report.md", text)
    write_text(output / "report.tex", formats.latex(everything))
    write_text(output / "report.csv", csv_text(tables.numbers(protocols)))
    return text


def _part(protocol_id: str, rows: list[Row], baseline: str | None) -> dict[str, Any]:
    protocol = rows[0].results[0].record["protocol"]
    size = f" at {protocol['image_size']} px" if protocol["image_size"] else ""
    title = f"Protocol {protocol['name']} on {'/'.join(Path(protocol['folder']).parts[-2:])}{size} ({protocol_id})"
    reference = next((row for row in rows if row.label == baseline), rows[0])
    shown = [tables.summary_table(title, rows)]
    if len(rows) > 1:
        shown.append(tables.comparison_table(rows, reference))
    shown.append(tables.settings_table(rows))
    return {
        "tables": [table for table in shown if table.rows],
        "legend": [(colour(position), row.label) for position, row in enumerate(rows)],
        "charts": [_data_url("image/svg+xml", chart) for chart in charts(rows)],
        "side_by_side": _side_by_side(rows),
        "worst": [(row.label, [(name, _picture(strip)) for name, strip in _strips(row, "worst")]) for row in rows],
    }


def _strips(row: Row, kind: str) -> list[tuple[str, Image.Image]]:
    result, strips = row.results[0], []
    for number, case in enumerate(result.record.get("pictures", {}).get(kind, [])):
        with suppress(UnreadableImage):
            strips.append((case["image"], read_photo(result.folder / "pictures" / f"{kind}-{number}.png")))
    return strips


def _side_by_side(rows: list[Row]) -> list[tuple[str, list[str]]]:
    """One line each for the input, every row and the original; one column for each image."""

    def panels(strips: list[tuple[str, Image.Image]], position: int) -> list[str]:
        pitches = [(strip, (strip.width + GAP) // 3) for _, strip in strips]
        return [
            _picture(strip.crop((position * pitch, 0, (position + 1) * pitch - GAP, strip.height)))
            for strip, pitch in pitches
        ]

    strips = [_strips(row, "first") for row in rows]
    filled = [(row.label, panels(own, 1)) for row, own in zip(rows, strips)]
    return [("masked", panels(strips[0], 0)), *filled, ("original", panels(strips[0], 2))]


def _picture(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "JPEG", quality=92, subsampling=0)
    return _data_url("image/jpeg", content.getvalue())


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
