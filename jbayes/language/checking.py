"""Source and data to a checked graph."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from jbayes.data.hints import why_no_column
from jbayes.errors import ModelError, Span, nearest
from jbayes.graph.gaps import require_present
from jbayes.graph.logpdf import require_common_measure
from jbayes.graph.model import Graph, PriorConstant, Variable
from jbayes.graph.nodes import Input, Node, in_order
from jbayes.graph.ties import Tied
from jbayes.language.baseline import FREE
from jbayes.language.builder import Builder
from jbayes.language.calls.markov import check_transitions
from jbayes.language.cycles import POTENTIAL
from jbayes.language.definitions import Definitions
from jbayes.language.learned import Learned
from jbayes.language.missing.imputation import RecurrenceError
from jbayes.language.names import Names
from jbayes.language.reader import Reader
from jbayes.language.recording import blank_outcomes
from jbayes.language.remarks import prior_constants, remarks
from jbayes.language.shorthands import expanded, shorthand_in
from jbayes.language.smooths import with_smooths
from jbayes.language.syntax import Statement, names_in, parse, parse_expression, text_of, too_deep


def build(
    source: str,
    data: Any = None,
    scope: Mapping[str, Any] | None = None,
    prior: bool = False,
    fitted: Learned | None = None,
    hidden: Mapping[str, Any] | None = None,
    gaps: bool = True,
    lengths: Mapping[str, Any] | None = None,
) -> Graph:
    """Check a model against its data. `scope` stands in for the notebook.

    With `fitted`, levels and statistics are those of an earlier graph. `hidden` has, for observed
    variables, masks (or True) of entries to treat as missing. Without `gaps`, the caller must
    itself refuse the gaps in whatever it reads, and an `=` line that fails is left out unless a `~`
    line needs it. `lengths` is an earlier `Graph.lengths`.

    >>> build("mu ~ Normal(0, 1)\\ny ~ Normal(mu, 1)", {"y": [0.3, 1.2]}).variables["mu"].role
    'parameter'
    """
    written = parse(source)
    if not written:
        raise ModelError("The model is empty.", "Write lines such as `mu ~ Normal(0, 1)`.")
    names = Names(data, scope)
    statements = [line for each in written for line in expanded(each, names.data)]
    _check_names(statements)
    statements += [*blank_outcomes(statements, names.data)]
    definitions = Definitions(statements, names.data)
    recurrent: list[str] = []
    while True:
        builder = Builder(definitions, names, fitted, hidden or {}, gaps, recurrent)
        builder.learned.lengths.update(lengths or {})
        try:
            potentials = _build_all(builder, statements)
            break
        except RecurrenceError as error:
            recurrent.append(error.line)
    variables = _variables(builder, statements, {s.name: s for s in written if shorthand_in(s)})
    graph = Graph(
        source=source,
        variables=with_smooths(variables, builder.learned.smooths),
        smooths=builder.learned.smooths,
        potentials=potentials,
        prior=prior,
        columns=names.columns,
        notebook=names.notebook,
        levels=builder.learned.levels,
        given=builder.given,
        hidden=builder.hidden,
        recurrent=builder.learned.recurrent,
        series=tuple(builder.learned.series.values()),
        front_end=ReadText(written, builder),
    )
    if fitted is None:
        _check_roles(graph, builder, written)
        for recurrence in dict.fromkeys(graph.recurrences.values()):
            recurrence.check()
        for line in graph.recurrences:
            check_transitions(line)
    names.close()
    return graph.holding_out(outcomes_of(graph)) if prior and hidden is None else graph


def outcomes_of(graph: Graph) -> dict[str, bool]:
    """The masks that hold out every outcome."""
    return {name: True for name, variable in graph.variables.items() if variable.is_outcome}


@dataclass(frozen=True, eq=False)
class ReadText:
    """The statements behind a graph, and the builder that read them: the graph's `FrontEnd`."""

    statements: tuple[Statement, ...]
    builder: Builder

    def expression(self, graph: Graph, text: str) -> Node:
        builder = self.builder.for_expression()
        if text in graph.columns:
            return builder.value(text, Span(1, 0, len(text), text), raw=False)
        node = Reader(builder)(parse_expression(text))
        if not isinstance(node, Input):
            require_present(node, builder.names.copies())
        return node

    def holding_out(self, graph: Graph, masks: Mapping[str, Any]) -> Graph:
        learned = self.builder.learned
        return build(graph.source, graph.columns, graph.notebook, graph.prior, learned, masks)

    def remarks(self, graph: Graph) -> Iterable[str]:
        return remarks(graph, self.statements, self.builder.names.confusable)

    def prior_constants(self, graph: Graph) -> Iterable[PriorConstant]:
        return prior_constants(graph, self.builder.arguments)


def source_of(graph: Graph) -> ReadText:
    """The front end of a graph that `build` made."""
    assert isinstance(graph.front_end, ReadText)
    return graph.front_end


def _check_names(statements: Sequence[Statement]) -> None:
    seen: dict[tuple[str, str], Statement] = {}
    for line in statements:
        if line.name in ("chain", "draw"):
            cause = f"`{line.name}` names an axis of the results, so no variable can have it."
            raise ModelError(cause, f"Rename it, for example to `{line.name}_`.", line.span)
        first = seen.setdefault((line.name, line.kind), line)
        if first is not line and bool(first.part) != bool(line.part):
            own, other = (first, line) if first.part else (line, first)
            cause = f"The baseline on line {own.span.line} keeps its levels in `{line.name}`."
            raise ModelError(cause, "Give this variable another name.", other.span)
        if first is not line and line.kind != "+=":
            name = line.name.removesuffix(FREE) if line.part else line.name
            raise ModelError(
                f"`{name}` is defined twice, here and on line {first.span.line}.",
                "Each name has one line. Entries get different priors through a list:"
                " `b[2] ~ Normal(0, [10, 1])`.",
                line.span,
            )


def _build_all(builder: Builder, statements: Sequence[Statement]) -> tuple[Node, ...]:
    """Builds each line after those that it reads, so that long chains need no recursion."""
    lines = builder.definitions.derived | builder.definitions.random
    reads = {name: [n for n in names_in(each.value) if n in lines] for name, each in lines.items()}
    potentials, line = [], statements[0]
    try:
        for name in in_order(lines, reads.__getitem__):
            line = lines[name]
            try:
                builder.random(name) if line.kind == "~" else builder.derived(name)
            except ModelError:
                if builder.checks_gaps or line.kind == "~" or name in builder.fitted.smooths:
                    raise
                builder.unbuilt.add(name)
        for line in statements:
            if line.kind == "+=":
                with builder.inside(line):
                    potentials.append(Reader(builder).number(line.value))
                    builder.require_present(potentials[-1])
        _require_lags(builder, sorted(builder.learned.recurrent), set())
        builder.imputation.finish(builder)
    except RecursionError:
        raise too_deep(line.span) from None
    read = {name for each in statements for name in names_in(each.value)}
    unread = builder.definitions.derived.keys() - read - builder.definitions.random.keys()
    for name in unread - builder.unbuilt:
        builder.require_present(builder.derived(name))
    require_common_measure(potentials)
    return tuple(potentials)


def _require_lags(builder: Builder, names: Iterable[str], done: set[str]) -> None:
    """Refuse a cycle that passes through no `lag`. Building these lines does not follow theirs."""
    for name in names:
        line = builder.definitions.random.get(name) or builder.definitions.line(name)
        if line and name not in done:
            with builder.inside(line):
                _require_lags(builder, builder.reads_now[name], done)
            done.add(name)


def _feeding(builder: Builder) -> set[str]:
    """The names that some `~` or `target +=` line reads, other than the lines of their cycle."""

    def read_by(names: Iterable[str], through: Container[str]) -> list[str]:
        direct = [name for line in names for name in builder.reads[line]]
        return in_order(direct, lambda name: builder.reads[name] if name in through else ())

    lines = {*builder.definitions.random, POTENTIAL}
    plain = builder.definitions.derived.keys() - lines
    every = lines | plain
    feeding = set(read_by(lines, every))
    for name in builder.learned.recurrent:
        if name not in read_by(lines - {name, *read_by([name], every)}, plain):
            feeding.discard(name)
    return feeding


def _variables(
    builder: Builder, statements: Sequence[Statement], shorthands: Mapping[str, Statement]
) -> dict[str, Variable]:
    feeding = _feeding(builder)
    variables = {}
    for line in statements:
        name = line.name
        if line.kind == "~":
            random, given = builder.random(name), builder.given.get(name)
            if isinstance(random, Tied):
                own = random.free
                free = Variable(own.name, "parameter", own, line.span, random.dist.text)
                variables[own.name] = replace(free, data=own.data, internal=True)
            variables[name] = Variable(
                name,
                "parameter" if given is None else "observed",
                random,
                line.span,
                text_of(shorthands[name].value) if name in shorthands else random.dist.text,
                is_outcome=given is not None and name not in feeding,
                data=None if given is None else given.value,
                internal=line.part is not None,
                owner=name.removesuffix(FREE) if line.part else None,
            )
        elif line.kind == "=" and name not in builder.definitions.random.keys() | builder.unbuilt:
            node = builder.derived(name)
            role: Any = "data" if isinstance(node, Input) else "derived"
            role, line = ("parameter", shorthands[name]) if name in shorthands else (role, line)
            variables[name] = Variable(name, role, node, line.span, text_of(line.value))
    return variables


def _check_roles(graph: Graph, builder: Builder, written: Sequence[Statement]) -> None:
    """Refuse a model whose lines are unlikely to have the roles that their author meant."""
    names = builder.names
    columns = names.data.names()
    read = {name for line, reads in builder.reads.items() for name in reads if name != line}
    childless = [r for r in graph.randoms if r.data is None and r.name not in read]
    unused = [c for c in columns if c not in names.columns]
    for random in childless:
        if close := nearest(random.name, unused, cutoff=0.8):
            raise ModelError(
                f"`{random.name}` is not in the data, so nothing observes it, but there is a"
                f" column `{close}`.",
                f"Write `{close}` to observe that column, or give the parameter another name.",
                random.span,
            )
    observed = [random for random in graph.randoms if random.data is not None]
    if not (observed or graph.potentials or graph.prior):
        last = (childless or graph.randoms or written)[-1]
        remedy = why_no_column(last.name, columns) or (
            f"Pass the data that holds `{last.name}` (`--data NAME`), or add `--prior` to sample"
            " the prior alone."
        )
        if last.name in names.scope:
            remedy = f"A notebook value is observed only when it is passed as data. {remedy}"
        raise ModelError("The model observes nothing.", remedy, last.span)
