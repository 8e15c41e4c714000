"""Labels that are too long for their room, shortened so that they can still be told apart.

js/labels.js does the same in the browser.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count

FEWEST_LETTERS = 6


def distinct(labels: Sequence[str], most: int) -> list[str]:
    """Each label in `most` characters, or in as few more as keep different labels different.

    >>> distinct(["Very satisfied with the service", "Very dissatisfied with the service"], 12)
    ['Very satisf…', 'Very dissat…']
    >>> distinct(["Household income below 20k", "Household income above 20k", "Refused"], 15)
    ['House…below 20k', 'House…above 20k', 'Refused']
    """
    tries = (_shortened(labels, size) for size in count(max(most, FEWEST_LETTERS)))
    return next(short for short in tries if len(set(short)) == len(set(labels)))


def _shortened(labels: Sequence[str], most: int) -> list[str]:
    """Ends are cut off. Labels that then look alike lose the middle of what they share instead."""
    alike: dict[str, list[str]] = {}
    for label in dict.fromkeys(labels):
        alike.setdefault(label if len(label) <= most else f"{label[: most - 1]}…", []).append(label)
    short = {}
    for cut, group in alike.items():
        if len(group) == 1:
            short[group[0]] = cut
            continue
        first, last, kept = min(group), max(group), most // 3
        shared = next(first[:n] for n in count() if first[n : n + 1] != last[n : n + 1])
        # The tail begins with the word in which they differ, or else shortly before they do.
        start = max(shared.rfind(" ") + 1, len(shared) - kept)
        tails = distinct([label[start:] for label in group], most - kept - 1)
        short |= {label: f"{cut[:kept]}…{tail}" for label, tail in zip(group, tails, strict=True)}
    return [short[label] for label in labels]
