"""Copies of notebook functions that later cells cannot change, and digests of what was copied.

`copying` and `classes` make the copies, and `hashing` the digests. Both take objects apart with
`objects`, and ask `origins` which code is the user's own.
"""

from __future__ import annotations

import contextlib
import hashlib
import weakref
from typing import Any, NamedTuple

from jbayes.data.frozen.copying import Copier
from jbayes.data.frozen.hashing import Hasher
from jbayes.data.frozen.objects import Fixtures
from jbayes.data.frozen.origins import is_users_function

__all__ = ["digest", "freeze", "is_opaque", "is_users_function"]


class _Record(NamedTuple):
    """A function as it was when it was frozen. Calls may change it, as by filling a cache."""

    hash: bytes
    complete: bool
    unused: Any
    """If it has a random generator, a copy that is never called."""


_records: dict[int, _Record] = {}
"""By the id of each frozen function, for as long as that lives."""


def freeze(function: Any) -> Any:
    """A copy of a function, or any other callable, with its own copies of all that it reads.

    Freezing the copy gives it back, with its random generators as they were at first.
    """
    record = _records.get(id(function))
    if record and record.unused is None:
        return function
    copier = Copier()
    twin = copier(record.unused if record else function)
    if twin is function:
        return twin
    if not record:
        hasher = Hasher(copier.fixtures)
        unused = Copier()(function) if copier.has_generators else None
        record = _Record(hasher(twin), hasher.complete, unused)
    with contextlib.suppress(TypeError):  # It takes no weak reference, and is hashed each time.
        weakref.finalize(twin, _records.pop, id(twin), None)
        _records[id(twin)] = record
    return twin


def digest(value: Any) -> str:
    """A hash of data and functions by content, the same in every process.

    Something whose content cannot be read, such as a connection, counts by its type alone.
    """
    return hashlib.sha256(_Hasher(Fixtures())(value)).hexdigest()


def is_opaque(function: Any) -> bool:
    """Whether a function reads something that could change without changing its digest."""
    hasher = _Hasher(Fixtures())
    hasher(function)
    return not hasher.complete


class _Hasher(Hasher):
    """Takes each frozen function as it was at first."""

    def __call__(self, value: Any) -> bytes:
        if record := _records.get(id(value)):
            self.complete &= record.complete
            return record.hash
        return super().__call__(value)
