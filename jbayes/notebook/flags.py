"""The first line of a `%%model` or `%%formula` cell: the fit's name, its data and its options."""

from __future__ import annotations

import contextlib
import keyword
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from jbayes.errors import ModelError, did_you_mean, listing
from jbayes.methods import INITIALISERS
from jbayes.options import ELSEWHERE, Options

FLAGS = {f"--{option.name.replace('_', '-')}": option for option in fields(Options)}
FORMULA_FLAGS = {
    "--family NAME": "the outcome's distribution (default normal)",
    "--edit": "put the model in a new `%%model` cell, and fit nothing",
}


@dataclass(frozen=True)
class MagicLine:
    """What the line asks for, with notebook names looked up."""

    name: str
    data: list[Any]
    options: dict[str, Any]
    read: frozenset[str]
    """The notebook names on the line."""


def usage(more: Mapping[str, str]) -> str:
    """Each flag with its help, one a line."""
    rows = [("--data ITEM ...", "notebook names: tables, dicts, arrays, Series or numbers")]
    rows += more.items()
    for flag, option in FLAGS.items():
        default = f" (default {option.default})" if option.default else ""
        about = option.metadata
        rows.append((f"{flag} {about['kind'].placeholder}", about["help"] + default))
    return "\n".join(f"{flag.strip()}\n    {about}" for flag, about in rows)


def parse(line: str, notebook: Mapping[str, Any], magic: str = "model") -> MagicLine:
    """Read a line such as `radon --data df --draws 2000`."""
    example = f"`%%{magic} radon --data df`"
    names, flags = _split(line, ["--data", *FLAGS])
    if len(names) != 1:
        raise ModelError(
            f"Expected the fit's name and then flags, not `{' '.join(names)}`."
            if names
            else "The fit needs a name.",
            f"Write the line like {example}.",
        )
    if not names[0].isidentifier() or keyword.iskeyword(names[0]):
        raise ModelError(f"`{names[0]}` cannot name a variable.", f"Write it like {example}.")
    if flags.get("--data") == []:
        raise ModelError("`--data` needs the name of a table or an array.", f"As in {example}.")
    items = list(dict.fromkeys(_names(flags.pop("--data", []))))
    data = [_item(name, notebook) for name in items]
    options = {FLAGS[flag].name: _value(flag, words, notebook) for flag, words in flags.items()}
    read = {*items, *flags.get("--executor", []), *flags.get("--init", [])} - {*INITIALISERS}
    return MagicLine(names[0], data, options, frozenset(read))


def parse_formula(line: str) -> tuple[str, str, bool]:
    """A `%%formula` line as that of `%%model`, its family, and whether it has `--edit`."""
    names, flags = _split(line, ["--data", "--family", "--edit", *FLAGS])
    family, edit = flags.pop("--family", ["normal"]), flags.pop("--edit", None)
    if edit:
        raise ModelError(f"`--edit` takes no value, but is followed by `{edit[0]}`.")
    if not family:
        raise ModelError("`--family` needs a name.", "Write it like `--family poisson`.")
    words = [*names, *(word for flag, values in flags.items() for word in (flag, *values))]
    return shlex.join(words), " ".join(family), edit is not None


def parse_comparison(line: str) -> tuple[list[str], dict[str, Any]]:
    """Read a line such as `a b --by evidence --prior 1 9` into fits' names and keywords."""
    names, flags = _split(line, ["--by", "--var", "--prior"])
    keywords: dict[str, Any] = {flag[2:]: " ".join(words) for flag, words in flags.items()}
    if "prior" in keywords:
        keywords["prior"] = [_number(word) for word in _names(flags["--prior"])]
    return _names(names), keywords


def look_up(name: str, notebook: Mapping[str, Any], also: tuple[str, ...] = ()) -> Any:
    """The notebook's value of this name."""
    if name in notebook:
        return notebook[name]
    if name.isidentifier():
        remedy = did_you_mean(name, [*notebook, *also], "Run the cell that defines it first.")
        raise ModelError(f"`{name}` is not defined in the notebook.", remedy)
    raise ModelError(
        f"`{name}` is not a notebook name.",
        "Files and expressions go in a cell of their own, such as `df = pd.read_csv(...)`. "
        "Then give the name here.",
    )


def _split(line: str, known: list[str]) -> tuple[list[str], dict[str, list[str]]]:
    """The words before the first flag, and the words after each flag."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.escape = True, ""  # A backslash is part of a Windows path.
    try:
        words = list(lexer)
    except ValueError:
        raise ModelError("A quotation on the magic's line is not closed.") from None
    names: list[str] = []
    flags: dict[str, list[str]] = {}
    current = names
    for word in words:
        if not word.startswith("-") or word[1:2].isdigit():
            current.append(word)
            continue
        flag, _, value = word.partition("=")
        flag = flag.replace("_", "-")
        if flag not in known:
            remedy = did_you_mean(flag, known, f"The flags are {listing(known, len(known))}.")
            ours = "--" + ELSEWHERE.get(flag[2:].replace("-", "_"), "").replace("_", "-")
            remedy = f"Here it is `{ours}`." if ours in known else remedy
            raise ModelError(f"There is no flag `{flag}`.", remedy)
        current = flags.setdefault(flag, [])
        current.extend([value] if value else [])
    return names, flags


def _names(words: list[str]) -> list[str]:
    return " ".join(words).replace(",", " ").split()


def _item(name: str, notebook: Mapping[str, Any]) -> Any:
    """A mapping gives its entries. Anything else goes in under its own name, as tables do too."""
    value = look_up(name, notebook)
    return value if isinstance(value, Mapping) else {name: value}


def _value(flag: str, words: list[str], notebook: Mapping[str, Any]) -> Any:
    kind = FLAGS[flag].metadata["kind"]
    if not kind.placeholder:
        if words:
            raise ModelError(f"`{flag}` takes no value, but is followed by `{words[0]}`.")
        return True
    if flag == "--without" and words:
        return _names(words)
    if len(words) != 1:
        raise ModelError(
            f"`{flag}` takes one value, but has {len(words)}.", f"It is {kind.expected}."
        )
    (word,) = words
    if flag in ("--init", "--executor") and word not in kind.choices:
        return look_up(word, notebook, kind.choices)
    return _number(word) if kind.placeholder in ("N", "P") else word


def _number(word: str) -> Any:
    """The number that a word spells, or else the word, for the option's own check to refuse."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(word)
    return word
