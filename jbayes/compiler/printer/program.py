"""The statements of `model`: the sites, the rest of the density, and the draws made afterwards."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from jbayes.compiler.plan import make_plan, tables_for
from jbayes.compiler.printer import distributions
from jbayes.compiler.printer.expressions import Expressions
from jbayes.compiler.printer.layout import names_in, whole_program
from jbayes.compiler.printer.source import ATOM, Code, Kind, literal, quoted, unprintable
from jbayes.compiler.printer.summing import sum_out
from jbayes.compiler.terms import Term, filled
from jbayes.errors import ModelError
from jbayes.graph import Graph
from jbayes.graph.evaluate import before_sampling
from jbayes.graph.likelihood import of_gaps
from jbayes.graph.nodes import Dist, Random, causes, per_event
from jbayes.graph.possible import states
from jbayes.graph.recurrence import Recurrence, Schedule
from jbayes.graph.ties import Free, Tied

_SUPPORTS = {"real": "real", "cosines": "real", "log": "positive", "logit": "unit_interval"}
"""The constraint on each entry, for the coordinates that do not depend on the arguments."""


@dataclass(frozen=True)
class Program:
    """The text that defines `model`, and that function's arguments."""

    code: str
    data: dict[str, Any]


def print_program(graph: Graph, predict: bool = False, prior: bool = False) -> Program:
    """The model as written. With `predict` it draws the outcomes, and with `prior` every line."""
    lines = _Lines(graph)
    if prior:
        lines.simulate()
    else:
        outcomes = [v.node for v in graph.variables.values() if predict and v.is_outcome]
        _Posterior(lines, outcomes).state()
    return lines.finished()


def _kind(random: Random) -> Kind:
    small = random.data is None or not np.any(abs(random.data) >= 2**31)
    return "int" if random.dist.discrete and small else "float"


class _Lines:
    """Writes the statements that every form of the program has."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.show = graph, Expressions(graph)
        self.source = self.show.source
        self.optional: list[str] = []
        """The outcomes that are drawn if they are left out."""

    def name(self, random: Random) -> str:
        if random.name not in self.source.variables:
            self.source.variables[random.name] = self.source.name(random.name)
        return self.source.variables[random.name]

    def dist(self, dist: Dist) -> str:
        return distributions.printed(self.show, dist)

    def assign(self, random: Random, text: str) -> None:
        code = Code(text, ATOM, _kind(random))
        self.show.set(random, self.source.assign(self.name(random), code))

    def site(self, random: Random, dist: str) -> None:
        line = f"{self.name(random)} = numpyro.sample({quoted(random.name)}, {dist})"
        self.source.add_within(self.source.plates(random.events, random.name), line)
        self.show.set(random, Code(self.name(random), ATOM, _kind(random)))

    def simulate(self) -> None:
        for random in self.graph.randoms:
            if random.name in self.graph.recurrent or random.unscored is not None:
                cause = f"`{random.name}` reads earlier rows, which NumPyro cannot simulate."
                raise ModelError(cause, "Use `fit.prior()`.", random.span)
            self.site(random, self.dist(random.dist))

    def finished(self) -> Program:
        show, source = self.show, self.source
        show.unsettled.clear()
        for name, variable in self.graph.variables.items():
            drawn = isinstance(variable.node, Random) and variable.node.name == name
            if variable.role != "data" and not drawn:
                code = show(variable.node)
                if name not in show.recorded:
                    source.add(show.record(name, code).text)
        body = "\n".join(source.lines).rstrip() or "    pass"
        used = names_in(f"def model():\n{body}")
        data = {name: value for name, value in source.data.items() if name in used}
        required = [name for name in data if name not in self.optional]
        parameters = ", ".join([*required, *(f"{name}=None" for name in self.optional)])
        return Program(whole_program(f"def model({parameters}):\n{body}"), data)


class _Posterior:
    """States the log density. All else is deterministic, so that NUTS accepts the model."""

    def __init__(self, lines: _Lines, redrawn: Collection[Any]) -> None:
        self.lines, self.redrawn = lines, redrawn
        self.graph, self.show, self.source = lines.graph, lines.show, lines.source
        self.plan = plan = make_plan(self.graph, mode=True)
        self.tables = tables_for(plan.marginalised, plan.terms)
        self.tabled = {term for table in self.tables for term in table.terms}
        self.terms = {term.name: term for term in plan.terms}
        self.sampled = set(plan.sampled)
        self.stated: set[Term] = set(self.tabled)
        self._keys = ""

    def state(self) -> None:
        randoms, show = self.graph.randoms, self.show
        later = [r for r in randoms if r in self.redrawn or not (r.known.all() or self._whole(r))]
        show.unsettled.update(random.name for random in later)
        for random in randoms:
            if not self._whole(random):
                show.set(random, self._data(random))
        for random in randoms:
            self._line(random)
        for term in self.plan.terms:
            if term not in self.stated:
                own = term.name in self.graph.variables
                site = self.source.sites.fresh(term.name + "_log_density" * own)
                self.source.add(f"numpyro.factor({quoted(site)}, {show(term.node)})")
        for table in self.tables:
            sum_out(show, table, self._key())
        for random in later:
            recurrence = self.graph.recurrences.get(random)
            if recurrence and random is next(x for x in recurrence.lines if x in later):
                self._forecast(recurrence)
            self._complete(random)

    def _data(self, random: Random) -> Code:
        """The known entries, with a harmless value at the others."""
        name, kind, values = self.lines.name(random), _kind(random), filled(random)
        if random.known.any():
            return self.source.array(name, values, kind, name)
        filler = literal(values.flat[0]).as_kind(kind)
        return Code(f"jnp.full({self.source.shape(random.axes)}, {filler})", ATOM, kind)

    def _whole(self, random: Random) -> bool:
        return random in self.sampled and bool(self.plan.needed[random].all())

    def _key(self) -> str:
        if not self._keys:
            self._keys = self.source.name("keys")
            values = (self.show(r).text for r in self.graph.randoms if r in self.sampled)
            self.source.add(f"{self._keys} = keys_for({', '.join(values)})")
        return f"next({self._keys})"

    def _line(self, random: Random) -> None:
        """The line's sites, and its density if that can be a site's."""
        term, recurrence = self.terms.get(random.name), self.graph.recurrences.get(random)
        plain = not (
            term in self.tabled
            or isinstance(random, Tied | Free)
            or random.intervals is not None
            or distributions.only_scores(random.dist)
        )
        if self._whole(random):
            counted = plain and not recurrence
            self.lines.site(random, self.lines.dist(random.dist) if counted else self._flat(random))
            self.stated.update([term] if counted and term else [])
            return
        if random in self.sampled:
            self._gaps(random)
        if term and plain and not recurrence and self._observe(random):
            self.stated.add(term)

    def _opened(self, random: Random) -> Dist:
        """The distribution of its unknown entries, as far as their support depends on it."""
        recurrence = self.graph.recurrences.get(random)
        return of_gaps(recurrence.opened(random) if recurrence else random)

    def _flat(self, random: Random) -> str:
        """A distribution with the line's support and no density. A factor has that."""
        if random.dist.discrete:
            if (own := states(random)) is None:
                return "dist.Poisson(1.0).mask(False)"
            return f"dist.DiscreteUniform({own[0]:.0f}, {own[-1]:.0f}).mask(False)"
        support = self._support(random) or f"{self.lines.dist(self._opened(random))}.support"
        return f"dist.ImproperUniform({support}, (), {self.source.shape(random.dist.event)})"

    def _support(self, random: Random) -> str | None:
        name = _SUPPORTS.get(before_sampling(random).coordinates or "")
        return f"constraints.{name}" if name and random.intervals is None else None

    def _gaps(self, random: Random) -> None:
        """A site for the gaps that other lines depend on."""
        name, entries = self.lines.name(random), self.plan.needed[random]
        site = quoted(self.source.sites.fresh(f"{random.name}_gaps"))
        gaps, count = self.source.array(f"{name}_gaps", entries, "bool"), int(entries.sum())
        if random.dist.discrete:
            value = f"numpyro.sample({site}, {self._flat(random)}.expand([{count}]))"
        elif support := self._support(random):
            value = f"numpyro.sample({site}, dist.ImproperUniform({support}, (), ({count},)))"
        elif not random.dist.event:
            value = f"gaps_within({site}, {self.lines.dist(self._opened(random))}, {gaps})"
        elif not self._splits_events(random, entries):
            events = f".expand([{int(per_event(random, entries).sum())}])"
            value = f"numpyro.sample({site}, {self._flat(random)}{events}).ravel()"
        else:
            raise unprintable(f"sampling a part of each `{random.name}`", random.span)
        self.lines.assign(random, f"jnp.asarray({self.show(random)}).at[{gaps}].set({value})")

    @staticmethod
    def _splits_events(random: Random, mask: np.ndarray) -> bool:
        return bool(np.any(per_event(random, mask) & per_event(random, ~mask)))

    def _observe(self, random: Random) -> bool:
        """An observed site for the known and the sampled entries, if they are whole events."""
        live = random.scored | self.plan.needed.get(random, False)
        if self._splits_events(random, live):
            return False
        source, name, dist = self.source, self.lines.name(random), self.lines.dist(random.dist)
        managers, value = source.plates(random.events, random.name), self.show(random).text
        if distributions.has_unknown_ends(random.dist):
            # NumPyro checks the support only when it validates, and NumPy's values by NumPy.
            value = f"jnp.asarray({value})"
            dist = f"{dist[:-1]}, validate_args=True)" if dist.startswith("dist.") else dist
        elif dist.startswith("dist.") and distributions.touches_end(random.dist, filled(random)):
            dist = f"{dist[:-1]}, validate_args=False)"
        if not live.all():
            dist += f".mask({source.array(f'{name}_counts', per_event(random, live), 'bool')})"
        if random.weights is not None:
            weights = np.where(per_event(random, random.scored), random.weights, 1.0)
            managers.append(f"numpyro.handlers.scale(scale={source.array('weights', weights)})")
        whole = random.known.all() and random not in self.redrawn
        site = random.name if whole else source.sites.fresh(f"{random.name}_observed")
        source.add_within(managers, f"numpyro.sample({quoted(site)}, {dist}, obs={value})")
        variable = self.graph.variables.get(random.name)
        if (
            whole
            and value == name
            and variable
            and variable.is_outcome
            and not self._is_read(random)
        ):
            self.lines.optional.append(name)
        return True

    def _is_read(self, random: Random) -> bool:
        aliases = sum(variable.node is random for variable in self.graph.variables.values())
        return aliases > 1 or any(random in causes(node) for node in self.graph.nodes)

    def _drawn(self, random: Random, dist: Dist, known: np.ndarray, mask: object, key: str) -> str:
        """The variable, with draws at the entries that are not known."""
        value = self.show(random)
        if self._splits_events(random, known):
            new = distributions.in_part(self.show, dist, "gaps", value, mask, key)
        else:
            new = (
                f"{self.lines.dist(dist)}.expand({self.source.shape(random.events)}).sample({key})"
            )
        cast = ".astype(int)" * (_kind(random) == "int")
        return (f"jnp.where({mask}, {value}, {new})" if known.any() else new) + cast

    def _complete(self, random: Random) -> None:
        """Draws what the density did not need, and records the variable."""
        show, name = self.show, self.lines.name(random)
        in_cycle, redrawn = random in self.graph.recurrences, random in self.redrawn
        known = random.known | self.plan.needed.get(random, False) | in_cycle
        if redrawn:
            known = random.known & (False if random.unscored is None else random.unscored)
        elif shared := self.graph.shared_gaps(random):
            tied, known = self.source.array(f"{name}_tied", shared[1], "bool"), known | shared[1]
            self.lines.assign(random, f"jnp.where({tied}, {show(shared[0])}, {show(random)})")
        value = show(random).text
        if not known.all():
            mask = self.source.array(f"{name}_known", known, "bool")
            dist = random.dist if redrawn else of_gaps(random)
            value = self._drawn(random, dist, np.asarray(known), mask, self._key())
        site = f"numpyro.deterministic({quoted(random.name)}, {value})"
        # The replicates of a series are one step ahead, so its past stays as observed.
        if in_cycle or known.all():
            self.source.add(site)
        else:
            self.lines.assign(random, site)
        show.unsettled.discard(random.name)

    def _forecast(self, recurrence: Recurrence) -> None:
        """Draws the entries that were not sampled, each after those that it reads."""
        lines, source = recurrence.lines, self.source
        wanted = {x: ~(x.known | self.plan.needed.get(x, False)) for x in lines}
        turns, count = {x: np.full(x.shape, -1) for x in lines if wanted[x].any()}, 0
        for stage, events in Schedule(recurrence, wanted).steps:
            if isinstance(stage.state, Random):
                turns[stage.state].flat[stage.flat[events][stage.wanted[events]]] = count
                count += 1
        if not count:
            return
        names = ", ".join(self.lines.name(line) for line in turns)
        start = ", ".join(self.show(line).text for line in turns)
        step, turn, carry, key = map(source.name, ("forecast", "turn", "so_far", "key"))
        source.add(f"{key} = {self._key()}")
        with self.show.function(step, [turn, carry], [c for x in turns for c in causes(x)], turns):
            source.add(f"[{names}] = {carry}")
            self._renamed(turns)
            for line, own in turns.items():
                kept = f"{source.array(f'{line.name}_turn', own, 'int')} != {turn}"
                fresh = f"jax.random.fold_in({key}, {turn})"
                self.lines.assign(line, self._drawn(line, of_gaps(line), own < 0, kept, fresh))
            source.add(f"return [{names}]")
        source.add(f"[{names}] = lax.fori_loop(0, {count}, {step}, [{start}])")
        self._renamed(turns)

    def _renamed(self, randoms: Collection[Random]) -> None:
        for random in randoms:
            self.show.set(random, Code(self.lines.name(random), ATOM, _kind(random)))
