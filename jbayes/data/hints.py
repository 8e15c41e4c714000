"""Hints for error messages: the usual faults in tables that come from spreadsheets."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jbayes.data.labels import as_text, has_long_integers
from jbayes.errors import listing

_SPELLINGS = (
    (r"[-+]?\d{1,3}(,\d{3})+(\.\d+)?", "thousands separators, or decimal commas",
     'Read the file with `thousands=","` or with `decimal=","`, whichever it uses.'),
    (r"[-+]?(\d{1,3}(\.\d{3})+|\d*),\d+([eE][-+]?\d+)?", "decimal commas",
     'Read the file with `decimal=","`.'),
    (r"[-+]?[\d.,]+\s*%", "percent signs",
     'Convert it: `pd.to_numeric(column.str.rstrip("%")) / 100`.'),
    (r"[<>≤≥]=?\s*[\d.,]+", "detection limits",
     "Split it into a number and a flag, and use `Censored(d, left=flag)`."),
    (r"\W*[\d][\d.,'\s]*\W*[A-Za-z/]{0,5}", "units, currency signs, spaces or an unusual minus",
     "Strip them with `.str.replace`, then convert with `pd.to_numeric`."),
)  # fmt: skip
_DATE_PARTS = (
    "year", "quarter", "month", "week", "day", "hour", "minute",
    "weekday", "dayofweek", "day_of_week", "dayofyear", "day_of_year",
)  # fmt: skip
_SENTINELS = (-99, -999, -9999, -99999, -999.9, -99.9, 999, 9999, 99999)


def quoted(labels: Iterable[object], most: int = 5) -> str:
    """A few labels in words, text in quotes so that stray spaces show."""
    if isinstance(labels, pd.DatetimeIndex):
        return listing(as_text(labels), most)  # Midnight is left out.
    return listing((repr(x) if isinstance(x, str) else x for x in labels), most)


def as_date_part(column: str, part: str) -> str:
    """The remedy for `date.month` or `month(date)` in a model, or "" if dates have no such part."""
    if part not in _DATE_PARTS:
        return ""
    read = f'df["{column}"].dt.{"isocalendar()." * (part == "week")}{part}'
    return f'Make it a column first: `df["{part}"] = {read}`.'


def why_not_numbers(name: str, levels: pd.Index) -> tuple[str, str]:
    """The cause and the remedy, for labels that stand where numbers must."""
    if isinstance(levels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        days = f"df[{name!r}]" if levels.dtype.kind == "m" else f"(df[{name!r}] - start)"
        return f"`{name}` holds dates.", f'Make them numbers first: `df["days"] = {days}.dt.days`.'
    if has_long_integers(levels):
        return (
            f"`{name}` holds integers such as {levels.max()}, too long for a float to tell apart.",
            "As identifiers, they can be compared and can index an axis. To compute with them,"
            " subtract the least or use `.astype(float)`, in the notebook.",
        )
    text = pd.Series([str(label) for label in levels], dtype=object)
    odd = text[pd.to_numeric(text.str.strip(), errors="coerce").isna()]
    if odd.empty:
        return f"`{name}` holds numbers as text: {quoted(text)}.", "Use `pd.to_numeric` on it."
    if pd.to_numeric(odd.str.normalize("NFKC"), errors="coerce").notna().all():
        return (
            f"`{name}` holds numbers in unusual digits: {quoted(odd, 3)}.",
            'Convert it: `pd.to_numeric(column.str.normalize("NFKC"))`.',
        )
    for pattern, cause, remedy in _SPELLINGS:
        if odd.str.strip().str.fullmatch(pattern).mean() > 0.7:
            return f"`{name}` holds text such as {quoted(odd, 3)}: probably {cause}.", remedy
    if len(odd) < len(text):
        return (
            f"`{name}` holds text among its numbers: {quoted(odd)}.",
            f"If that marks a gap, read the file with `na_values={list(odd[:3])!r}`. If it is a"
            " title, a row of units or a total, skip that row.",
        )
    return (
        f"`{name}` holds labels ({quoted(levels, 3)}), not numbers.",
        f"Compare it, `{name} == {str(levels[0])!r}`, or declare `a[{name}] ~ ...` and use"
        f" `a[{name}]`.",
    )


def why_no_column(name: str, columns: list[str]) -> str | None:
    """The remedy, if the column names show that the file was misread."""
    for column in columns:
        for separator in ";\t,|":
            if name in [part.strip(" \"'") for part in column.split(separator)] and (
                separator in column
            ):
                return (
                    f"One column is named {column!r}, so the file was probably split at the wrong"
                    f" character. Read it with `sep={separator!r}`."
                )
    unnamed = [column for column in columns if re.match(r"Unnamed: [1-9]", column)]
    if unnamed or (len(columns) == 1 and " " in columns[0].strip()):
        return (
            f"The columns are {quoted(columns)}, so a title was probably read as the header."
            " Read the file with `skiprows=` or `header=`."
        )
    return None


def lookalikes(labels: Iterable[object]) -> list[list[str]]:
    """The groups of labels that differ only by case, stray spaces or Unicode form."""
    groups = defaultdict(list)
    for label in labels:
        if isinstance(label, str):
            groups[" ".join(unicodedata.normalize("NFKC", label).casefold().split())].append(label)
    return [group for group in groups.values() if len(group) > 1]


def blank_labels(labels: Iterable[object]) -> list[str]:
    """The labels that are how a spreadsheet, or `astype(str)`, writes a gap."""
    blanks = ("", ".", "-", "?", "nan", "n/a", "<na>", "null", "#n/a")
    return [x for x in labels if isinstance(x, str) and x.strip().casefold() in blanks]


def sentinel(values: np.ndarray) -> float | None:
    """A value such as -999 that lies far from all the others, and so probably marks a gap."""
    present = values[np.isfinite(values)]
    for end in (present.min(), present.max()) if present.size > 2 else ():
        if end in _SENTINELS:
            rest = present[present != end]
            if rest.size > 1 and np.abs(rest - end).min() > max(np.ptp(rest), abs(end) / 2):
                return float(end)
    return None
