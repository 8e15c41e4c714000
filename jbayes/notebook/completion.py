"""Tab completion inside a `%%model` or `%%formula` cell."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from IPython import get_ipython
from IPython.core.completer import Completion

from jbayes.formulas.families import FAMILIES
from jbayes.notebook.flags import FLAGS, FORMULA_FLAGS

Completer = Callable[[str, int], Iterable[Completion]]

_DEFINED = re.compile(r"^\s*(\w+|`[^`\n]+`)\s*(?:\[[^\n~]*?\])?\s*(?:~|=(?!=))", re.MULTILINE)
_DATA_FLAG = re.compile(r"--data[ =]((?:(?! --).)*)")
_OPEN_CALL = re.compile(r"(\w+)\((?:[^()]|\([^()]*\))*$")


def completions(usual: Completer, cell: str, cursor: int) -> Iterable[Completion]:
    """Flags and notebook names on the first line; below it, whatever a model can name.

    It wraps IPython's `completions`, since before IPython 8.6 a matcher sees only the last word.
    """
    return _of_magic(cell, cursor) or usual(cell, cursor)


def _of_magic(cell: str, cursor: int) -> list[Completion]:
    if not (magic := re.match(r"\s*%%(model|formula)\s", cell)):
        return []
    is_formula = magic[1] == "formula"
    typed, notebook = cell[:cursor].rpartition("\n")[2], get_ipython().user_ns
    if typed.lstrip().startswith("%%"):
        fragment = re.split(r"[\s=,]", typed)[-1]
        offers = _on_first_line(typed, notebook, is_formula)
    else:
        quoted = typed.count("`") % 2
        fragment = typed[typed.rindex("`") :] if quoted else re.split(r"[^\w\\]", typed)[-1]
        offers = (_in_formula if is_formula else _in_model)(
            cell.lstrip(), typed.removesuffix(fragment), notebook
        )
    return [
        Completion(cursor - len(fragment), cursor, text, type=offers[text])
        for text in sorted(offers, key=str.lower)
        if text.lstrip("`").startswith(fragment.lstrip("`"))
    ]


def _on_first_line(typed: str, notebook: Mapping[str, Any], is_formula: bool) -> dict[str, str]:
    *before, word = re.split(r"[\s=,]+", typed)
    flag = next((each for each in reversed(before) if each.startswith("--")), "")
    if flag == "--data" and not word.startswith("-"):
        return {name: "data" for name, value in _public(notebook) if _is_data(value)}
    if is_formula and before[-1:] == ["--family"]:
        return dict.fromkeys(FAMILIES, "value")
    if before and before[-1] in FLAGS and FLAGS[flag].metadata["kind"].placeholder:
        kind = FLAGS[flag].metadata["kind"]
        named = _public(notebook) if flag in ("--init", "--executor") else []
        fitting = [name for name, value in named if _accepts(kind, value)]
        return dict.fromkeys([*kind.choices, *fitting], "value")
    own = [each.split()[0] for each in FORMULA_FLAGS] if is_formula else []
    return {each: "keyword" for each in ("--data", *own, *FLAGS) if each not in before}


def _in_formula(cell: str, before: str, notebook: Mapping[str, Any]) -> dict[str, str]:
    from jbayes.library.functions import FUNCTIONS

    calls = ["I", "C", "poly", "offset", "s", "gp", *FUNCTIONS]
    if "~" not in before and "|" in before and not before.lstrip().startswith("+"):
        calls += {addition for family in FAMILIES.values() for addition in family.takes}
    return dict.fromkeys(calls, "function") | _data_names(cell, notebook)


def _data_names(cell: str, notebook: Mapping[str, Any]) -> dict[str, str]:
    """What the cell's `--data` gives."""
    names = []
    for item in re.findall(r"\w+", " ".join(_DATA_FLAG.findall(cell.partition("\n")[0]))):
        value = notebook.get(item)
        names += _columns(value) + ([] if isinstance(value, Mapping) else [item])
    return dict.fromkeys(names, "column")


def _in_model(cell: str, before: str, notebook: Mapping[str, Any]) -> dict[str, str]:
    from jbayes.language.shorthands import SHORTHANDS
    from jbayes.library.distributions import DISTRIBUTIONS
    from jbayes.library.functions import FUNCTIONS

    params = {name: each.params for name, each in DISTRIBUTIONS.items()}
    params |= {name: each.params for name, each in SHORTHANDS.items()}
    families = dict.fromkeys(params, "class")
    if before.rstrip().endswith("~"):
        return families
    if table := re.search(r"(\w+)\.$", before):
        return dict.fromkeys(_columns(notebook.get(table[1])), "column")
    offers = dict.fromkeys(_DEFINED.findall(cell.partition("\n")[2]), "parameter")
    offers |= _data_names(cell, notebook)
    if (call := _OPEN_CALL.search(before)) and call[1] in params:
        spellings = [n for p in params[call[1]] for n in (p.name, *p.others)]
        offers |= {f"{name}=": "param" for name in spellings}
    offers |= dict.fromkeys(FUNCTIONS, "function") | families
    return {name: "instance" for name, _ in _public(notebook)} | offers


def _public(notebook: Mapping[str, Any]) -> list[tuple[str, Any]]:
    hidden = get_ipython().user_ns_hidden
    return [(n, v) for n, v in notebook.items() if not n.startswith("_") and n not in hidden]


def _accepts(kind: Any, value: Any) -> bool:
    return not isinstance(value, str | type) and kind.accepts(value)


def _is_data(value: Any) -> bool:
    return isinstance(value, Mapping | list | tuple | int | float) or hasattr(type(value), "shape")


def _columns(value: Any) -> list[str]:
    """The names that a table or a mapping gives, as a model writes them."""
    if isinstance(value, Mapping):
        names = [*value, *getattr(value, "coords", ())]
    else:
        names = list(value.columns) if hasattr(type(value), "columns") else []
    return [n if n.isidentifier() else f"`{n}`" for n in names if isinstance(n, str)]
