"""Rewrites the tables in distributions.md from the library: `python docs/distributions.py`."""

from __future__ import annotations

import inspect
import re
from pathlib import Path

import numpy as np

from jbayes.library.distributions import KINDS, Distribution
from jbayes.library.distributions.gaussian import SD
from jbayes.library.functions import FUNCTIONS

PAGE = Path(__file__).with_suffix(".md")


def call(family: type[Distribution]) -> str:
    words = [p.name for p in family.params if not p.keyword_only]
    named = [p.name + "=" for p in family.params if p.keyword_only and p is not SD]
    return f"`{family.__name__}({', '.join(words + named)})`"


def spellings(family: type[Distribution]) -> str:
    found = ", ".join(f"`{other}=`" for param in family.params for other in param.others)
    return found + " with `sd=`" * (SD in family.params)


def values(family: type[Distribution]) -> str:
    required = [p for p in family.params if not p.optional]
    if any(p.kind == "distribution" for p in required):
        return "from `d`"
    unknown = {p.name: np.full((2,) * len(p.core), np.nan) for p in required}
    d = family(2, **unknown | {p.name: 2 for p in required if p.kind == "size"})
    return "a label, or a position from 0" if hasattr(d, "categories") else d.support()


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def families(kind: str) -> str:
    rows = [
        [
            call(family),
            " ".join(inspect.cleandoc(family.__doc__).split()),
            values(family),
            spellings(family),
        ]
        for family in KINDS[kind]
    ]
    return table(["Call", "Meaning", "Values", "Other spellings"], rows)


def updated(page: str) -> str:
    """The page, with the table after each `<!-- table: NAME -->` made afresh."""
    tables = {kind: families(kind) for kind in KINDS}
    rows = [[f"`{function.call}`", function.doc] for function in FUNCTIONS.values()]
    tables["Functions"] = table(["Call", "Meaning"], rows)
    return re.sub(
        r"(<!-- table: (.+) -->\n)(?:\n?\|.*\n)*",
        lambda found: f"{found[1]}\n{tables[found[2]]}\n",
        page,
    )


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
