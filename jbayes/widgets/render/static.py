"""The static result: two outputs that need no script, no style sheet and no trust.

The charts are an image output of their own, since exporters drop or escape images within HTML.
The rest is LaTeX, and HTML of the few tags that nbconvert's sanitiser leaves alone, among which
are no `p`, `th`, `thead` or `br`.
"""

from __future__ import annotations

import base64
from collections.abc import Iterator
from dataclasses import replace
from html import escape
from typing import Any, NamedTuple

from jbayes.errors import as_html, listing
from jbayes.widgets.page import Page, Table
from jbayes.widgets.protocol import ViewedFit

# In a reopened notebook the widget above is gone, and JupyterLab would put an error in its place.
# A sanitiser turns this rule into text, which the classes hide in nbconvert's two templates.
_HIDE_DEAD_WIDGET = (
    '<div class="lm-Widget lm-mod-hidden hidden"><style>'
    ".jp-OutputArea-child:has(+*+* .jbayes)>.jupyter-widgets:not(:has(*)){display:none}"
    "</style></div>"
)
_LATEX = {each: f"\\{each}" for each in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\^{}",
    "~": r"\~{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",  # At the start of a row, these two would be read as part of the row before.
    "*": "{*}",
    "−": "$-$",
    "∞": r"$\infty$",
    "⚠": "(!)",
    "\n": " ",
}


class Output(NamedTuple):
    data: dict[str, str]
    """By MIME type. The plain text holds no figures, so that reruns compare equal."""
    metadata: dict[str, Any]


NO_PICTURE = Output({"text/html": "<span></span>"}, {})
"""It keeps the place of a picture that may yet come."""


def static_result(
    page: Page, fit: ViewedFit | None, heading: str, static_class: str = "", pending: bool = False
) -> list[Output]:
    """The picture, and then the words. Beside a widget, which has a class, there are always two."""
    pictures = [NO_PICTURE] if static_class else []
    if page.charts:
        from jbayes.widgets.render.figure import draw

        figure = draw(page)
        image, size = figure._repr_png_()
        data = {"image/png": base64.b64encode(image).decode(), "text/plain": "<jbayes figure>"}
        alt = "; ".join(filter(None, (chart.title or chart.x.label for chart in page.charts)))
        pictures = [Output(data, {"image/png": size | {"alt": alt}})]
        if figure.missing:
            page = replace(page, notes=[*page.notes, no_font(figure.missing)])
    return [*pictures, Output(mime_bundle(page, fit, heading, static_class, pending), {})]


def mime_bundle(
    page: Page, fit: ViewedFit | None, heading: str, static_class: str = "", pending: bool = False
) -> dict[str, str]:
    """All of the page but its charts."""
    state = run_state(fit, pending)
    # MathJax would read a label with two dollar signs as a formula.
    classes = f"jbayes {static_class} tex2jax_ignore mathjax_ignore"
    html = "".join([*_html(page, heading, state), _HIDE_DEAD_WIDGET if static_class else ""])
    return {
        "text/html": f'<div class="{classes}">{html}</div>',
        "text/latex": "".join(f"\\par\\noindent {part}\n" for part in _latex(page, heading, state)),
        "text/plain": f"<jbayes result: {heading or 'figure'}>",
    }


def run_state(fit: ViewedFit | None, pending: bool = False) -> str:
    """What must be said of a result that is not that of a finished run."""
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


def no_font(characters: str) -> str:
    return (
        f"No installed font has {listing(characters)}, so the figure shows boxes. Install one that"
        " does, such as one of the Noto fonts, where the kernel runs, and restart it."
    )


def _html(page: Page, heading: str, state: str) -> Iterator[str]:
    paragraph = '<div style="margin:.6em 0">{}</div>'.format
    # Below an error's first line, a caret may have to stay under its place in the model.
    first, _, rest = state.partition("\n")
    if heading or state:
        yield paragraph((f"<b>{escape(heading)}</b> " if heading else "") + as_html(first))
    if rest:
        yield f'<pre style="margin:.6em 0;word-break:normal">{escape(rest)}</pre>'
    if page.table:
        rows = (
            "".join(
                f"<td><b>{escape(cell)}</b></td>" if leads else f"<td>{escape(cell)}</td>"
                for cell, leads in row
            )
            for row in _cells(page.table)
        )
        body = "".join(f"<tr>{row}</tr>" for row in rows)
        yield f'<table style="margin-left:0;white-space:nowrap">{body}</table>'
    for text in _sentences(page):
        yield paragraph(as_html(text))
    if page.code:
        yield f"<pre>{escape(page.code)}</pre>"
    yield page.html


def _latex(page: Page, heading: str, state: str) -> Iterator[str]:
    if heading or state:
        yield f"\\textbf{{{_tex(heading)}}} {_tex(state)}"
    if page.table:
        head, *body = (
            " & ".join(_tex(cell) for cell, _ in row) + r" \\" for row in _cells(page.table)
        )
        columns = "l" + "r" * (len(page.table.head) - 1)
        yield "\n".join(
            [
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{columns}}}",
                *(r"\hline", head, r"\hline", *body, r"\hline"),
                r"\end{tabular}}",
            ]
        )
    for text in _sentences(page):
        pieces = enumerate(_tex(text).split("`"))
        yield "".join(f"\\texttt{{{piece}}}" if n % 2 else piece for n, piece in pieces)
    for line in page.code.splitlines():
        yield f"\\texttt{{{_tex(line)}}}"


def _tex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in text)


def _cells(table: Table) -> Iterator[list[tuple[str, bool]]]:
    """Row by row, the head first: each cell's text, and whether it heads a row or a column."""
    yield [(name, True) for name in table.head]
    for row, cells in enumerate(table.rows):
        signs = {column: " ⚠" for at, column in table.flagged if at == row}
        yield [(cell + signs.get(n, ""), n == 0) for n, cell in enumerate(cells)]


def _sentences(page: Page) -> list[str]:
    return [*(f"⚠ {problem}" for problem in page.problems), *page.notes]
