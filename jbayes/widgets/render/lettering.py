"""A figure's text: the fonts that hold its characters, its width, and its lines."""

from __future__ import annotations

import re
import textwrap
import warnings
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import matplotlib
from matplotlib.font_manager import (
    FontProperties,
    findfont,
    findSystemFonts,
    fontManager,
    get_font,
)
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path

LEADING, DESCENT = 1.25, 0.25
"""The height of a line, and how much of it is below the baseline, in sizes of its type."""
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")
"""No font draws these, and one of them would spoil a whole SVG file."""


@dataclass(frozen=True)
class Font:
    """Sizes are in points."""

    families: tuple[str, ...]
    missing: str = ""
    """The characters that no installed font holds."""
    size: float = 7.5
    bold: bool = False

    @classmethod
    def holding(cls, text: str) -> Font:
        """The font of the user's Matplotlib style, backed by others for what it lacks."""
        own = tuple(matplotlib.rcParams["font.family"])
        lacking = _lacking(get_font(findfont(FontProperties(family=own))), printable(text))
        others, missing = _fallbacks(lacking) if lacking else ((), "")
        if missing:
            # Matplotlib would warn of each character, and from any thread. `missing` names them.
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently", module=__package__)
        return cls((*own, *others), missing)

    def sized(self, size: float, bold: bool = False) -> Font:
        # A fallback seldom comes in bold, and Matplotlib would log that.
        return replace(self, size=size, bold=bold and len(self.families) == 1)

    @property
    def properties(self) -> FontProperties:
        return _properties(self)

    @property
    def style(self) -> dict[str, Any]:
        """Keywords for a Matplotlib text, under which dollar signs and backslashes are text."""
        return {"fontproperties": self.properties, "parse_math": False, "usetex": False}

    def width(self, text: str) -> float:
        return max(_width(line, self) for line in text.split("\n"))

    def height(self, text: str) -> float:
        return LEADING * self.size * (text.count("\n") + 1) if text else 0

    def wrap(self, text: str, room: float) -> str:
        """The text in lines no wider than `room`."""
        lines = text = printable(text)
        letters = len(text)
        while (width := self.width(lines)) > room and letters > 1:
            longest = max(map(len, lines.split("\n")))
            letters = max(min(longest - 1, int(1.1 * longest * room / width)), 1)
            lines = _Wrapper(letters).fill(text)
        return lines


class _Wrapper(textwrap.TextWrapper):
    """It breaks a name such as `b_region[North/East]` at its joints."""

    wordsep_re = re.compile(r"(\s+|(?<=\w[-/_\[]))")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text)


@cache
def _properties(font: Font) -> FontProperties:
    weight = "bold" if font.bold else "normal"
    return FontProperties(family=font.families, size=font.size, weight=weight)


@lru_cache(4096)
def _width(line: str, font: Font) -> float:
    return (
        text_to_path.get_text_width_height_descent(line, font.properties, False)[0] if line else 0
    )


def _lacking(font: FT2Font, text: str) -> str:
    return "".join(sorted(each for each in set(text) if not font.get_char_index(ord(each))))


@lru_cache(64)
def _fallbacks(characters: str) -> tuple[tuple[str, ...], str]:
    """Families that between them hold these characters, and the characters that none holds."""
    families: list[str] = []
    # Matplotlib's own list is made once and for all, and so lacks fonts that were installed since.
    known = {entry.fname for entry in fontManager.ttflist}
    for path in [findfont("DejaVu Sans"), *sorted(findSystemFonts())]:
        with suppress(OSError, RuntimeError):  # It is no font that FreeType can read.
            font = FT2Font(path)
            plain = font.scalable and font.style_name in ("Regular", "Book", "Roman", "W3")
            left = _lacking(font, characters)
            if (
                plain
                and left != characters
                and not re.search("Last ?Resort|Color", font.family_name)
            ):
                if path not in known:
                    fontManager.addfont(path)
                families, characters = [*families, font.family_name], left
        if not characters:
            break
    return tuple(families), characters
