"""Labels in a file. One of a common type is rebuilt; any other gets a stand-in, or is text."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import fractions
import pathlib
import uuid
from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StandIn:
    """For a member of an `Enum` or a frozen dataclass, whose class a file may not build.

    It reads like the original and equals it, so new data can have the original as a label.
    """

    kind: str
    """The name of the original's class."""
    text: str
    representation: str
    key: Any
    """What tells it from others of its class, and hashes as the original does."""
    order: Any = None
    """What it sorts by, if its class has an order."""

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, StandIn):
            return (self.kind, self.key) == (other.kind, other.key)
        return type(other).__name__ == self.kind and self.key == _key(other)

    def __lt__(self, other: object) -> bool:
        return self.order < other.order if isinstance(other, StandIn) else NotImplemented

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.representation


def _key(label: Any) -> Any:
    """A plain value with the label's hash, or None if its class hashes in a way of its own."""
    if isinstance(label, enum.Enum):
        return label.name
    if dataclasses.is_dataclass(label) and isinstance(label, Hashable):
        values = tuple(getattr(label, f.name) for f in dataclasses.fields(label) if f.compare)
        return values if hash(label) == hash(values) else None
    return None


def _order(label: Any) -> Any:
    """A plain value that sorts as the label does, or None if its class has no order."""
    if type(label).__lt__ is object.__lt__:  # type: ignore[operator]
        return None
    if isinstance(label, enum.Enum):
        return sum(other < label for other in type(label))  # type: ignore[operator]
    return _key(label)


def _path(text: str, windows: bool) -> pathlib.PurePath:
    pure = pathlib.PureWindowsPath(text) if windows else pathlib.PurePosixPath(text)
    return pathlib.Path(pure) if type(pure) is type(pathlib.PurePath()) else pure


def _iso(value: Any) -> tuple[str]:
    return (value.isoformat(),)


@dataclasses.dataclass(frozen=True)
class Scalar:
    """How the values of one type are taken apart, and built from their parts."""

    kind: type
    parts: Callable[[Any], tuple[Any, ...]]
    build: Callable[..., Any]


# By tag, subclasses first.
SCALARS: dict[str, Scalar] = {
    "NA": Scalar(type(pd.NA), lambda _: (), lambda: pd.NA),
    "NaT": Scalar(type(pd.NaT), lambda _: (), lambda: pd.NaT),
    "str": Scalar(str, lambda v: (str.__str__(v),), str),
    "int": Scalar(int, lambda v: (int.__int__(v),), int),
    "float": Scalar(float, lambda v: (float.__float__(v),), float),
    "complex": Scalar(complex, lambda v: (v.real, v.imag), complex),
    "bytes": Scalar(bytes, lambda v: (v.hex(),), bytes.fromhex),
    "decimal": Scalar(decimal.Decimal, lambda v: (str(v),), decimal.Decimal),
    "fraction": Scalar(fractions.Fraction, lambda v: v.as_integer_ratio(), fractions.Fraction),
    "uuid": Scalar(uuid.UUID, lambda v: (v.hex,), uuid.UUID),
    "path": Scalar(
        pathlib.PurePath, lambda v: (str(v), isinstance(v, pathlib.PureWindowsPath)), _path
    ),
    "timestamp": Scalar(
        pd.Timestamp,
        lambda v: (v.isoformat(), v.unit),
        lambda text, unit: pd.Timestamp(text).as_unit(unit),
    ),
    "datetime": Scalar(datetime.datetime, _iso, datetime.datetime.fromisoformat),
    "date": Scalar(datetime.date, _iso, datetime.date.fromisoformat),
    "time": Scalar(datetime.time, _iso, datetime.time.fromisoformat),
    "duration": Scalar(
        pd.Timedelta,
        lambda v: (int(v.asm8.view("i8")), v.unit),
        lambda count, unit: pd.Timedelta(np.timedelta64(count, unit)),
    ),
    "timedelta": Scalar(
        datetime.timedelta, lambda v: (v.days, v.seconds, v.microseconds), datetime.timedelta
    ),
    "period": Scalar(
        pd.Period,
        lambda v: (v.ordinal, v.freqstr),
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    "interval": Scalar(pd.Interval, lambda v: (v.left, v.right, v.closed), pd.Interval),
    "range": Scalar(range, lambda v: (v.start, v.stop, v.step), range),
    "stand_in": Scalar(StandIn, lambda v: tuple(vars(v).values()), StandIn),
}
_REBUILT = (type(None), np.generic, *(scalar.kind for scalar in SCALARS.values()))


class Storable:
    """Gives the labels of one file in types that it can hold, keeping unequal ones apart."""

    def __init__(self) -> None:
        self._alike: dict[str, dict[Any, int]] = defaultdict(dict)

    def __call__(self, label: Any) -> Any:
        if isinstance(label, _REBUILT):
            return label
        if isinstance(label, tuple | frozenset):
            return (tuple if isinstance(label, tuple) else frozenset)(map(self, label))
        text, key = str(label), _key(label)
        if key is not None or isinstance(label, enum.Enum):  # The empty `Flag` has no name.
            return StandIn(type(label).__name__, text, repr(label), self(key), self(_order(label)))
        alike = self._alike[text]
        number = alike.setdefault(label, len(alike)) if isinstance(label, Hashable) else 0
        return f"{text} #{number + 1}" if number else text
