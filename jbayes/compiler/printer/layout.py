"""The text of a whole program: its imports, the helpers that it uses, and lines that fit."""

from __future__ import annotations

import ast
import functools
import itertools
import re
from collections.abc import Iterator
from importlib import resources

_WIDTH = 100
_IMPORTS = {
    "functools": "import functools",
    "jax": "import jax",
    "jnp": "import jax.numpy as jnp",
    "np": "import numpy as np",
    "numpyro": "import numpyro",
    "dist": "import numpyro.distributions as dist",
    "lax": "from jax import lax",
    "special": "from jax.scipy import special",
    "constraints": "from numpyro.distributions import constraints",
    "transforms": "from numpyro.distributions import transforms",
}
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[()\[\],]| [-+] """)


@functools.cache
def _helpers() -> dict[str, str]:
    """The source of each definition in `helpers/`, without its type annotations."""
    found = {}
    files = sorted(resources.files(f"{__package__}.helpers").iterdir(), key=lambda file: file.name)
    for file in (file for file in files if file.name.endswith(".py")):
        text = file.read_text("utf-8")
        for item in ast.parse(text).body:
            if isinstance(item, ast.FunctionDef | ast.ClassDef):
                lines = text.splitlines(keepends=True)[item.lineno - 1 : item.end_lineno]
                found[item.name] = _unannotated("".join(lines))
    return found


def _unannotated(text: str) -> str:
    for item in ast.walk(ast.parse(original := text)):
        if isinstance(item, ast.FunctionDef):
            start = "".join(original.splitlines(keepends=True)[item.lineno - 1 :])
            head = start[: start.index(":\n") + 1]
            for argument in ast.walk(item.args):
                if isinstance(argument, ast.arg):
                    argument.annotation = None
            indent = " " * item.col_offset
            text = text.replace(head, f"{indent}def {item.name}({ast.unparse(item.args)}):", 1)
    return re.sub(r"  # (noqa|type): .*", "", text).rstrip()


def reserved() -> set[str]:
    """The names that a program may define or import, or that it takes from Python."""
    return {*_IMPORTS, *_helpers(), "model", "abs", "bool", "float", "int", "next", "range"}


def names_in(code: str) -> set[str]:
    """The names that some code reads."""
    names = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def _needed(code: str, found: dict[str, str]) -> dict[str, str]:
    """The helpers that the code rests on, each class after its base."""
    for name in sorted(names_in(code) & _helpers().keys() - found.keys()):
        if name not in found:
            text = _helpers()[name]
            if base := re.match(r"class \w+\((\w+)\)", text):
                _needed(base[1], found)
            found[name] = text
            _needed(text, found)
    return found


def whole_program(function: str) -> str:
    """The imports, the function, and then its helpers."""
    parts = ["\n".join(part for line in function.split("\n") for part in _wrapped(line))]
    if helpers := list(_needed(function, {}).values()):
        parts += ["# Helpers, for what NumPyro lacks.", *helpers]
    used = names_in("\n".join(parts))
    imports = "\n".join(line for name, line in _IMPORTS.items() if name in used)
    imports = imports.replace(f"constraints\n{_IMPORTS['transforms']}", "constraints, transforms")
    return "\n\n\n".join([imports, *parts]).lstrip() + "\n"


def _wrapped(line: str) -> Iterator[str]:
    """Breaks a long line inside its longest pair of outermost brackets."""
    indent = " " * (len(line) - len(line.lstrip()))
    depth, start, pairs = 0, 0, []
    commas: list[int] = []
    signs: list[int] = []
    for token in _TOKEN.finditer(line) if len(line) > _WIDTH else ():
        if token[0] in "([":
            depth, start = depth + 1, start if depth else token.end()
        elif token[0] in ")]":
            depth -= 1
            pairs += [] if depth else [(start, token.start())]
        elif token[0] == "," and depth == 1:
            commas.append(token.end())
        elif token[0] in (" + ", " - ") and not depth:
            signs.append(token.start())
    start, end = max(pairs, key=lambda pair: pair[1] - pair[0], default=(0, 0))
    if signs and len(indent) > 4 and not re.match(r"\s*(return |\w+ = )", line):
        for first, last in zip([0, *signs], [*signs, len(line)], strict=True):
            yield indent + line[first:last].strip()
    elif end - start < 20:
        yield line
    else:
        cuts = [start, *(at for at in commas if start < at < end), end]
        inner = f"{indent}   "
        yield line[:start]
        for first, last in itertools.pairwise(cuts):
            piece = line[first:last].strip()
            if inner.strip() and len(inner) + len(piece) >= _WIDTH:
                yield from _wrapped(inner)
                inner = f"{indent}   "
            inner += f" {piece}"
        yield from _wrapped(inner)
        yield indent + line[end:]
