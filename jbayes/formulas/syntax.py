"""A formula's text to two trees for each line. Formulaic parses, and evaluates nothing."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from formulaic.errors import FormulaSyntaxError
from formulaic.parser.algos import tokenize, tokens_to_ast
from formulaic.parser.types import Operator, OperatorResolver, Token

from jbayes import limits
from jbayes.errors import ModelError, Span

EXAMPLE = "`y ~ x + (1 | g)`"
_PRECEDENCE = {"|": 1, "||": 1, "+": 2, "-": 2, "*": 3, "/": 3, ":": 4, "^": 5, "**": 5}
"""R's own."""
_QUOTED_OR_COMMENT = re.compile(r"""("[^"\n]*"|'[^'\n]*'|`[^`\n]*`)|#.*|[;\ufeff\u200b]""")
_SIGN = re.compile(r"\|\||\*\*|[=!<>]=|\S")
_SPELLINGS = str.maketrans("−×∼", "-*~")
_HINTS = {
    "=": f"The two sides are joined by `~`, as in {EXAMPLE}.",
    ",": "Terms are joined by `+`. Options such as the family go outside the formula.",
    "$": "Write the column's name alone.",
    "%": "For `b %in% a`, write `a / b`.",
}


@dataclass(frozen=True)
class Leaf:
    """A name, a number or a call. Its text is an expression of the model language."""

    text: str
    span: Span


@dataclass(frozen=True)
class Branch:
    """An operator and its operands. `span` points at the operator."""

    sign: str
    parts: tuple[Leaf | Branch, ...]
    span: Span


Tree = Leaf | Branch


@dataclass(frozen=True)
class Line:
    """`left ~ right`, and its text on one line."""

    left: Tree
    right: Tree
    text: str


def parse(source: str) -> list[Line]:
    """The lines of a formula. One that has no `~` continues the one above it."""
    source = re.sub(r"\r\n?", "\n", source).translate(_SPELLINGS)
    return [_line(tokens, source) for tokens in _statements(source)]


def summands(tree: Tree) -> list[tuple[str, Tree]]:
    """The parts of a sum with their signs. A long one leans left, and is read in a loop."""
    found = []
    while isinstance(tree, Branch) and tree.sign in "+-":
        found.append((tree.sign, tree.parts[-1]))
        if len(tree.parts) == 1:
            return found[::-1]
        tree = tree.parts[0]
    return [("+", tree), *found[::-1]]


def _span(source: str, start: int, end: int) -> Span:
    first = source.rfind("\n", 0, start) + 1
    text = source[first:].partition("\n")[0]
    return Span(source.count("\n", 0, start) + 1, start - first, min(end - first, len(text)), text)


def _place(token: Token) -> Span:
    return _span(token.source, token.source_start, token.source_end + 1)  # type: ignore[arg-type,operator]


def _tokens(source: str) -> Iterator[Token]:
    """Formulaic's tokens, with each operator by itself and each name as it was written."""
    bare = _QUOTED_OR_COMMENT.sub(lambda found: found[1] or " " * len(found[0]), source)
    end = 0
    try:
        for token in tokenize(bare):
            start, end = token.source_start or 0, (token.source_end or 0) + 1
            end += bare[start] in "`{%"
            if token.kind is Token.Kind.OPERATOR:
                pieces = [sign.span() for sign in _SIGN.finditer(bare, start, end)]
            else:
                pieces = [(start, end)]
            for a, b in pieces:
                yield Token(
                    bare[a:b], kind=token.kind, source=source, source_start=a, source_end=b - 1
                )
    except FormulaSyntaxError:
        start = len(bare) - len(bare[end:].lstrip(" \n~+-*/:|"))
        raise ModelError(
            "A bracket or a quotation in this term is not closed.",
            "Close it. A column name with signs in it goes in backticks.",
            _span(source, start, len(source)),
        ) from None


def _statements(source: str) -> list[list[Token]]:
    rows: dict[tuple[int, int], list[Token]] = {}
    for token in _tokens(source):
        span = _place(token)
        before = re.sub(r"""(["'`]).*?\1""", "", span.text[: span.start])
        rows.setdefault((span.line, before.count(";")), []).append(token)
    if not rows:
        raise ModelError("The formula is empty.", f"Write one such as {EXAMPLE}.")
    statements: list[list[Token]] = []
    for row in rows.values():
        if "~" in row or not statements:
            statements.append([])
        statements[-1] += row
    return statements


def _line(tokens: list[Token], source: str) -> Line:
    signs = [place for place, token in enumerate(tokens) if token == "~"]
    if inside := [token for token in tokens if not signs and "~" in token.token]:
        remedy = f"Write it bare, like {EXAMPLE}, with a further line for each other argument."
        raise ModelError("The formula is inside a call or quotes.", remedy, _place(inside[0]))
    if not signs:
        shown = next((token for token in tokens if token == "="), tokens[0])
        raise ModelError("The formula has no `~`.", _HINTS["="], _place(shown))
    if signs[1:]:
        remedy = "Give each a line of its own."
        raise ModelError("This line has a second `~`.", remedy, _place(tokens[signs[1]]))
    left, sign, right = tokens[: signs[0]], tokens[signs[0]], tokens[signs[0] + 1 :]
    if not left:
        raise ModelError("There is no outcome before `~`.", f"Write {EXAMPLE}.", _place(sign))
    if not right:
        raise ModelError("Nothing follows `~`.", "For an intercept alone, write `1`.", _place(sign))
    _check(left, is_left=True)
    _check(right, is_left=False)
    text = source[tokens[0].source_start : (tokens[-1].source_end or 0) + 1]
    text = _QUOTED_OR_COMMENT.sub(lambda found: found[1] or "", text)
    return Line(_tree(left), _tree(right), " ".join(text.split()))


def _check(tokens: list[Token], is_left: bool) -> None:
    """Terms and operators must alternate. Formulaic's own errors do not say where they do not."""
    opened: list[Token] = []
    wants_term = True
    for before, token in zip([Token("~"), *tokens], tokens, strict=False):
        text, cause, remedy = token.token, "", ""
        is_term = token.kind not in (Token.Kind.OPERATOR, Token.Kind.CONTEXT)
        if not is_term and text not in (*_PRECEDENCE, "(", ")"):
            cause = f"`{text}` has no meaning between the terms of a formula."
            remedy = _HINTS.get(text, "Put arithmetic and tests inside `I(...)`.")
        elif text == ")" and not opened:
            cause, remedy = "This `)` closes nothing.", "Remove it."
        elif text in ("|", "||") and not (opened or is_left):
            cause, remedy = "A group term needs its own brackets.", f"Write {EXAMPLE}."
        elif (is_term or text == "(") and not wants_term:
            cause = f"An operator is missing before `{text}`."
            remedy = "Join terms with `+`. A column name with spaces goes in backticks."
        elif wants_term and not (is_term or text == "(" or _is_sign_of_term(before, token)):
            cause, remedy = f"A term is missing before `{text}`.", "Add one, or remove the sign."
        elif len(opened) > limits.NESTING:
            cause, remedy = f"This is over {limits.NESTING} brackets deep.", "Use fewer."
        if cause:
            raise ModelError(cause, remedy, _place(token))
        opened = [*opened, token] if text == "(" else opened[:-1] if text == ")" else opened
        wants_term = not is_term and text != ")"
    if opened:
        raise ModelError("This `(` is never closed.", "Add a `)`.", _place(opened[-1]))
    if wants_term:
        cause = f"A term is missing after `{tokens[-1].token}`."
        raise ModelError(cause, "Add one, or remove the sign.", _place(tokens[-1]))


def _is_sign_of_term(before: Token, token: Token) -> bool:
    return token.token in ("+", "-") and before.token in ("~", "(", "+")


class _Operators(OperatorResolver):
    """The operators of one side. Each use gets a copy that knows its place in the text."""

    operators = ()  # type: ignore[assignment]

    def __init__(self, tokens: list[Token]) -> None:
        pairs = zip([Token("~"), *tokens], tokens, strict=False)
        self.prefixes = {token.source_start for a, token in pairs if _is_sign_of_term(a, token)}

    def resolve(self, token: Token) -> Any:
        prefix = token.source_start in self.prefixes
        operator: Any = Operator(
            token.token,
            arity=1 if prefix else 2,
            precedence=_PRECEDENCE[token.token],
            associativity="right" if prefix else "left",
            fixity="prefix" if prefix else "infix",
        )
        operator.span = _place(token)
        yield token, [operator]


def _tree(tokens: list[Token]) -> Tree:
    return _converted(tokens_to_ast(tokens, _Operators(tokens)))


def _converted(node: Any) -> Tree:
    spine = []
    while not isinstance(node, Token):
        spine.append(node)
        node = node.args[0]
    leaf = Leaf(node.token.replace("\n", " "), _place(node))
    # Formulaic and Bambi write `{x + 1}` for `I(x + 1)`.
    tree: Tree = replace(leaf, text=f"I({leaf.text[1:-1]})") if leaf.text[0] == "{" else leaf
    for each in reversed(spine):
        parts = (tree, *map(_converted, each.args[1:]))
        tree = Branch(each.operator.symbol, parts, each.operator.span)
    return tree
