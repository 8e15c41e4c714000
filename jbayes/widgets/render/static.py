"""The static result: a page as HTML that needs no script, no style sheet and no trust.

Charts are images with data addresses, which sanitisers keep, though they strip inline SVG.
"""

from __future__ import annotations

import base64
import math
from html import escape

from jbayes.widgets.page import Chart, Page, Table
from jbayes.widgets.protocol import ViewedFit
from jbayes.widgets.render.svg import draw

WIDTH = 720
# In a reopened notebook the widget above is gone, and JupyterLab would put an error in its place.
_HIDE_DEAD_WIDGET = (
    "<style>.jp-OutputArea-child:has(+* .jbayes)>.jupyter-widgets:not(:has(*))"
    "{display:none}</style>"
)


def mime_bundle(
    page: Page, fit: ViewedFit | None, heading: str, static_class: str = "", pending: bool = False
) -> dict[str, str]:
    """The page by MIME type. The plain text holds no figures, so that reruns compare equal."""
    state = _state(fit, pending)
    title = f"<b>{escape(heading)}</b> " if heading else ""
    parts = [f"<p>{title}{escape(state)}</p>" if title or state else "", _charts(page)]
    parts += [_table(page.table)] if page.table else []
    parts += [f"<p>⚠ {_with_code(problem)}</p>" for problem in page.problems]
    parts += [f"<p>{_with_code(note)}</p>" for note in page.notes]
    parts += [f"<pre>{escape(page.code)}</pre>"] if page.code else []
    parts += [_HIDE_DEAD_WIDGET] if static_class else []
    # MathJax would read a label with two dollar signs as a formula.
    classes = f"jbayes {static_class} tex2jax_ignore mathjax_ignore"
    html = f'<div class="{classes}">{"".join(parts)}{page.html}</div>'
    return {"text/html": html, "text/plain": f"<jbayes result: {heading or 'figure'}>"}


def _state(fit: ViewedFit | None, pending: bool) -> str:
    if fit is None:
        return ""
    snapshot = fit.run.snapshot
    if snapshot.status == "failed":
        return f"The run failed: {snapshot.error}"
    if pending:
        return "Partial: no result yet."
    if snapshot.status == "stopped":
        return "Partial: the run was stopped."
    return "" if snapshot.status == "done" else "Partial: saved while the run was going on."


def _charts(page: Page) -> str:
    side = (math.isqrt(8 * len(page.charts) + 1) - 1) // 2
    parts: list[str] = []
    in_legend: set[str] = set()
    for place, chart in enumerate(page.charts):
        width = {
            "cards": WIDTH // (3 if len(page.charts) > 2 else 2),
            "halves": WIDTH // 2,
            "mosaic": WIDTH // (2 if place < 2 else 3),
            "traces": WIDTH // 4 * (1 if place % 2 else 3),
            "triangle": WIDTH // max(side, 3),
        }[page.layout]
        if page.layout == "triangle" and place and math.sqrt(8 * place + 1).is_integer():
            parts.append("<br>")
        # Small multiples share the first one's legend.
        keys = {f"{mark.legend} {mark.colour}" for mark in chart.marks if mark.legend}
        parts.append(_image(chart, WIDTH if chart.wide else width, legend=not keys <= in_legend))
        in_legend |= keys
    return f"<div>{''.join(parts)}</div>" if parts else ""


def _image(chart: Chart, width: int, legend: bool) -> str:
    packed = base64.b64encode(draw(chart, width, legend).encode()).decode()
    text = escape(chart.title or f"{chart.y.label} against {chart.x.label}")
    return f'<img alt="{text}" width="{width}" src="data:image/svg+xml;base64,{packed}">'


def _table(table: Table) -> str:
    rows = ["".join(f"<th>{escape(name)}</th>" for name in table.head)]
    for row, (label, *cells) in enumerate(table.rows):
        signs = {column: " ⚠" for at, column in table.flagged if at == row}
        data = (f"<td>{escape(cell)}{signs.get(n, '')}</td>" for n, cell in enumerate(cells, 1))
        rows.append(f"<th>{escape(label)}</th>{''.join(data)}")
    head, *body = (f"<tr>{row}</tr>" for row in rows)
    style = "margin-left:0;white-space:nowrap"
    return f'<table style="{style}"><thead>{head}</thead><tbody>{"".join(body)}</tbody></table>'


def _with_code(text: str) -> str:
    """Text as HTML, with what stands between backticks set as code."""
    pieces = escape(text, quote=False).split("`")
    return "".join(f"<code>{piece}</code>" if n % 2 else piece for n, piece in enumerate(pieces))
