"""Text to statements. Python's own parser reads a translation of each; nothing is evaluated."""

from __future__ import annotations

import ast
import bisect
import itertools
import re
import warnings
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from jbayes import limits
from jbayes.errors import ModelError, Span
from jbayes.library.functions import FUNCTIONS

# Python's tokenizer treats backticks differently in each version, and would normalise µ to μ.
_TOKEN = re.compile(
    r"""(?P<space>[^\S\n]+|\#[^\n]*|\\\n|[\ufeff\u200b])
      | (?P<text>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
      | (?P<number>(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?)
      | (?P<name>`[^`\n]+`|[^\W\d]\w*)
      | (?P<sign>\*\*|//|\.\.\.|[-+*/=!<>]=|.|\n)""",
    re.VERBOSE,
)
KEYWORDS = {"and", "or", "not", "if", "else", "None", "True", "False"}
_SPELLINGS = {"^": "**", "−": "-", "×": "*", "∼": "~", "≤": "<=", "≥": ">=", "≠": "!="}
_CLOSERS = {"(": ")", "[": "]"}
_HINTS = {
    "&": "Write `and`.",
    "|": "Write `or`. An intercept for each group is declared as `a[group] ~ Normal(0, s)`.",
    "!": "Write `not`.",
    "$": "A table's column is written `table.column`.",
    "{": "There are no blocks or loops. Declare axes: `a[county] ~ Normal(0, 1)`.",
    "`": "Close the name with a second backtick.",
    '"': "Close the label with a second quote.",
    "'": "Close the label with a second quote.",
}
_WORDS = {
    "in": 'Write `g == "a" or g == "b"`.',
    "for": "Axes replace loops: `a[county] ~ ...`.",
    "is": "Write `==`, or `isnan(x)` for a gap.",
    "T": "Write `Truncated(d, lower=..., upper=...)`.",
}
_SIDE_BY_SIDE = re.compile(r"[\d')\]][\d'_]")
_FORMS = "A line is `name ~ Distribution(...)`, `name = expression` or `target += expression`."


@dataclass(frozen=True)
class Statement:
    """One line of a model. `kind` is `~`, `=` or `+=`; `span` points at the name."""

    kind: str
    name: str
    axes: tuple[ast.expr, ...]
    value: ast.expr
    span: Span
    text: str
    part: Callable[[Any, Any], Any] | None = None
    """Of a shorthand's `~` line: from its reader and its node, the node of only some entries."""


@dataclass(frozen=True)
class _Token:
    kind: str
    text: str
    span: Span


def span_of(node: ast.AST) -> Span:
    """Where the user wrote an expression."""
    return node.span  # type: ignore[attr-defined]


def text_of(node: ast.AST) -> str:
    """An expression as the user wrote it, on one line."""
    if is_generated(node):
        return node.generated_text  # type: ignore[attr-defined]
    tokens, first, last = node.tokens  # type: ignore[attr-defined]
    spans = [token.span for token in tokens[first : last + 1]]
    ends = {span.line: span for span in spans}
    begins = {span.line: span.start for span in reversed(spans)}
    return " ".join(span.text[begins[line] : span.end] for line, span in ends.items())


def generated(node: Any, span: Span, text: str) -> Any:
    """Marks an expression as a shorthand's, to be shown as this text at this place."""
    vars(node).update(span=span, generated_text=text)
    return node


def is_generated(node: ast.AST) -> bool:
    """Whether an expression comes from a shorthand's template, and so is not in the source."""
    return hasattr(node, "generated_text")


def parse(source: str) -> tuple[Statement, ...]:
    """The statements of a model, in the order written."""
    return tuple(_statement(tokens) for tokens in _lines(source))


def parse_expression(source: str) -> ast.expr:
    """One expression, such as `exp(b) - 1`."""
    lines = list(_lines(source))
    if len(lines) != 1:
        raise ModelError(f"{source!r} is not one expression.", "Give a name, or `exp(b) - 1`.")
    return _expression(lines[0])


def _tokens(source: str) -> Iterator[_Token]:
    if len(source) > limits.SOURCE_CHARACTERS:
        raise ModelError(
            f"The model has {len(source):,} characters; the limit is {limits.SOURCE_CHARACTERS:,}.",
            "Pass numbers as data, and declare axes in place of repeated lines.",
        )
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    lines, line, start = source.split("\n"), 0, 0
    for match in _TOKEN.finditer(source):
        kind, text = str(match.lastgroup), match.group()
        span = Span(line + 1, match.start() - start, match.end() - start, lines[line])
        if kind != "space":
            yield _Token(kind, _SPELLINGS.get(text, text), span)
        if text.endswith("\n"):
            line, start = line + 1, match.end()


def _lines(source: str) -> Iterator[list[_Token]]:
    """The tokens of each statement; brackets continue a line."""
    tokens: list[_Token] = []
    opened: list[_Token] = []
    for token in _tokens(source):
        if token.text in _CLOSERS:
            opened.append(token)
            if len(opened) > limits.NESTING:
                raise too_deep(token.span)
        elif token.text in _CLOSERS.values():
            if not opened or _CLOSERS[opened.pop().text] != token.text:
                raise ModelError(f"This `{token.text}` closes nothing.", "Remove it.", token.span)
        elif token.text == "~" and opened:
            break
        if token.text in ("\n", ";") and not opened:
            if tokens:
                yield tokens
            tokens = []
        elif token.text != "\n":
            tokens.append(token)
    if opened:
        remedy = f"Add a `{_CLOSERS[opened[-1].text]}`. (Negation is `not`, never `~`.)"
        raise ModelError(f"This `{opened[-1].text}` is never closed.", remedy, opened[-1].span)
    if tokens:
        yield tokens


def too_deep(span: Span) -> ModelError:
    """The refusal of an expression past the limit on nesting."""
    return ModelError(
        f"This is nested more than {limits.NESTING} operations deep.",
        "Give its parts names on earlier lines, or use a matrix product for a long sum.",
        span,
    )


def _statement(tokens: list[_Token]) -> Statement:
    at = next((i for i, token in enumerate(tokens) if token.text in ("~", "=", "+=")), 0)
    first, sign = tokens[0], tokens[at]
    if first.text in ("for", "def", "import", "from", "with") and at != 1:
        remedy = "Axes replace loops: `a[county] ~ ...`. Python code belongs in another cell."
        raise ModelError(f"A model has no `{first.text}`.", remedy, first.span)
    if at == 0:
        arrow = "<-" in "".join(token.text for token in tokens)
        remedy = "Write `=` in place of `<-`." if arrow else _FORMS
        raise ModelError("This line is not a statement.", remedy, first.span)
    if at == len(tokens) - 1:
        remedy = "To continue on the next line, open a bracket on this one."
        raise ModelError(f"Nothing follows `{sign.text}`.", remedy, sign.span)
    left = _expression(tokens[:at])
    head = left.value if isinstance(left, ast.Subscript) else left
    axes = items_of(left.slice) if isinstance(left, ast.Subscript) else []
    name = dotted(head)
    if name is None:
        remedy = "Name the expression first: `log_y = log(y)`, then `log_y ~ ...`."
        if sign.text == "=":
            remedy = "A link goes on the right, inverted: `p = invlogit(...)`, `mu = exp(...)`."
        if isinstance(left, ast.List | ast.Tuple):
            remedy = "Give each a line, or observe them jointly: `Y = stack([y1, y2], axis=1)`."
        raise ModelError(f"The left of `{sign.text}` must be a name.", remedy, span_of(left))
    if sign.text == "+=" and (name != "target" or axes):
        raise ModelError("Only `target` can be added to.", _FORMS, span_of(left))
    value = _expression(tokens[at + 1 :])
    text = f"{text_of(left)} {sign.text} {text_of(value)}"
    return Statement(sign.text, name, tuple(axes), value, span_of(head), text)


def items_of(index: ast.expr) -> list[ast.expr]:
    """The comma-separated items between square brackets."""
    return index.elts if isinstance(index, ast.Tuple) else [index]


def dotted(node: ast.expr) -> str | None:
    """The name that a node spells, `age` or `census.age`, if it is one."""
    if isinstance(node, ast.Attribute) and node.attr != "T" and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def called_name(node: ast.AST) -> str:
    """The name of the function or distribution that a node calls, or "" if it calls none."""
    return (dotted(node.func) or "") if isinstance(node, ast.Call) else ""


def _reads(call: ast.Call) -> str:
    return FUNCTIONS[name].reads if (name := called_name(call)) in FUNCTIONS else "values"


def lags_in(tree: ast.expr) -> Iterator[ast.expr]:
    """The expressions of which an expression takes a `lag`."""
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and _reads(call) == "past":
            yield from call.args[:1] or [each.value for each in call.keywords if each.arg == "x"]


def names_in(tree: ast.expr) -> Iterator[str]:
    """The names whose values an expression reads. A length or a list of levels reads none."""
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.expr) and (name := dotted(node)):
            yield name
        elif not isinstance(node, ast.Call):
            pending += ast.iter_child_nodes(node)
        elif _reads(node) != "axes":
            pending += [*node.args, *node.keywords]


def structure_of(tree: ast.expr) -> Hashable:
    """A key that is equal for two expressions that differ only in layout and in position."""

    def plain(value: object) -> object:
        if isinstance(value, list):
            return len(value)
        return type(value) if isinstance(value, ast.AST) else repr(value)

    return tuple(
        (type(node), *(plain(value) for _, value in ast.iter_fields(node)))
        for node in ast.walk(tree)
    )


def _python(token: _Token, place: int) -> str:
    """The token as ASCII Python. Names and labels become placeholders, so any spelling is safe."""
    if token.kind == "text":
        return f"'{place}'"
    if token.kind == "name" and token.text not in KEYWORDS:
        return f"_{place}"
    if token.kind == "sign" and token.text != "!=" and token.text.strip("+-*/%@()[],:.=<>"):
        remedy = _HINTS.get(token.text, f"{_FORMS} Put an unusual column name in backticks.")
        raise ModelError(f"`{token.text}` has no meaning here.", remedy, token.span)
    return token.text


def _expression(tokens: list[_Token]) -> ast.expr:
    words = [_python(token, place) for place, token in enumerate(tokens)]
    starts = [0, *itertools.accumulate(len(word) + 1 for word in words)]

    def place(column: int) -> int:
        return max(0, min(bisect.bisect_right(starts, column) - 1, len(tokens) - 1))

    try:
        tree = ast.parse(" ".join(words), mode="eval").body
    except SyntaxError as error:
        at = place(error.offset - 1) if error.offset else len(tokens) - 1
        # Python points at the start of an expression that an operand follows.
        pairs = enumerate(itertools.pairwise(words), 1)
        at = next((i for i, (a, b) in pairs if _SIDE_BY_SIDE.match(f"{a[-1]}{b[0]}")), at)
        raise _unreadable(tokens[at], error) from None
    except (RecursionError, MemoryError):
        raise too_deep(tokens[0].span) from None
    pending: list[tuple[ast.AST, int]] = [(tree, 0)]
    while pending:
        node, depth = pending.pop()
        if isinstance(node, ast.expr | ast.keyword):
            _restore(node, tokens, place(node.col_offset), place((node.end_col_offset or 1) - 1))
            if depth > limits.NESTING:
                raise too_deep(span_of(node))
        # A long sum leans left, and is read in a loop.
        left = node.left if isinstance(node, ast.BinOp) else None
        pending += [(child, depth + (child is not left)) for child in ast.iter_child_nodes(node)]
    return tree


def _unreadable(token: _Token, error: SyntaxError) -> ModelError:
    if "argument" in error.msg:
        return ModelError("Arguments without names must come first.", "Reorder them.", token.span)
    remedy = _WORDS.get(token.text) or (
        "Look for a missing operator, comma or `else`. Equality is `==`, a product needs its `*`,"
        " and a line continues only inside brackets."
    )
    return ModelError(f"The line cannot be read at `{token.text}`.", remedy, token.span)


def _restore(node: ast.AST, tokens: list[_Token], first: int, last: int) -> None:
    """Give a node back the user's own names, text and position."""
    for field in ("id", "attr", "arg"):
        word = getattr(node, field, None)
        if word is not None:
            if not word[1:].isdigit():
                raise ModelError(f"`{word}` is not a name.", "Rename it.", tokens[last].span)
            setattr(node, field, tokens[int(word[1:])].text.strip("`"))
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        if first != last:
            raise ModelError("Two labels stand side by side.", "Add a comma.", tokens[last].span)
        node.value = _label(tokens[first])
    head, tail = tokens[first].span, tokens[last].span
    end = tail.end if tail.line == head.line else len(head.text.rstrip())
    vars(node).update(span=replace(head, end=end), tokens=(tokens, first, last))


def _label(token: _Token) -> str:
    if "\\" not in token.text:
        return token.text[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(token.text)
    except (SyntaxError, ValueError):
        raise ModelError("This label has a bad escape.", "Double the `\\`.", token.span) from None
