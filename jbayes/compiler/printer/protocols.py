"""What the parts of the printer ask of `expressions.Expressions`, which calls them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from jbayes.compiler.printer.source import Code, Source
from jbayes.graph.nodes import Node, Op, Random


class Prints(Protocol):
    source: Source
    codes: dict[Node, Code]

    def __call__(self, node: Node) -> Code: ...
    def index(self, node: Node) -> Code: ...
    def set(self, random: Random, code: Code) -> None: ...
    def name_of(self, node: Node) -> str: ...
    def setting(self, value: Any, owner: str) -> str: ...
    def applied(self, node: Op, args: Sequence[Code], ranks: Sequence[int]) -> Code: ...
    def function(
        self, name: str, parameters: Sequence[str], roots: Sequence[Node], moving: Collection[Node]
    ) -> AbstractContextManager[None]: ...
