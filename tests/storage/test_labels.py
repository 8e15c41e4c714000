"""Every kind of label, in every place that takes labels, survives `idata`, `save` and `load`."""

import collections
import dataclasses
import datetime as dt
import decimal
import enum
import fractions
import ipaddress
import pathlib
import uuid
import zoneinfo
from importlib import import_module
from importlib.util import find_spec

import dateutil.tz
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import jbayes
from jbayes import ModelError
from jbayes.storage import zones
from jbayes.storage.codec import round_trip

Colour = enum.Enum("Colour", "RED GREEN BLUE")
Size = enum.IntEnum("Size", "SMALL MEDIUM LARGE")
Word = enum.Enum("Word", {"ONE": "one", "TWO": "two", "SIX": "six"}, type=str)
Access = enum.Flag("Access", "READ WRITE")
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True, order=True)
class Plot:
    field: str
    number: int


class Rank(enum.Enum):
    PRIVATE, MAJOR, GENERAL = range(3)

    def __lt__(self, other):
        return self.value < other.value


class Alike:
    def __repr__(self):
        return "alike"


def objects(*labels):
    return pd.Index(np.fromiter(labels, dtype=object), dtype=object, tupleize_cols=False)


def arrow(labels, kind=None):
    return pd.Index(pd.arrays.ArrowExtensionArray(pa.array(labels, kind)))


def pytz():
    return import_module("pytz")


DAYS = pd.date_range("2021-03-27 12:00", periods=3)  # Europe's clocks change on the second.
HOUR = dt.timedelta(hours=1)
KINDS = {
    "named": lambda: pd.Index(["b", "a", "c"], name="id"),
    "named like a dimension": lambda: pd.Index([7, 8, 9], name="row"),
    "named like the draws": lambda: pd.Index([7, 8, 9], name="draw"),
    "named like a parameter": lambda: pd.RangeIndex(3, name="mu"),
    "named by a tuple": lambda: pd.Index([0.5, 1.5, np.inf], name=("a/b", 1)),
    "odd text": lambda: objects("", "a/b\0é", " "),
    "multi": lambda: pd.MultiIndex.from_arrays([list("aab"), DAYS], names=["site", None]),
    "categorical": lambda: pd.CategoricalIndex(list("cab"), list("cba"), ordered=True, name="k"),
    "fractional categories": lambda: pd.CategoricalIndex([0.5, 1.5, 2.5]),
    "intervals": lambda: pd.interval_range(0.0, 1.5, 3, name="bin"),
    "zoned intervals": lambda: pd.interval_range(
        DAYS[0].tz_localize("dateutil/Asia/Tokyo"), None, 3
    ),
    "periods": lambda: pd.period_range("2020Q1", periods=3, freq="Q-MAR", name="quarter"),
    "durations": lambda: pd.to_timedelta([1, 2, 3], unit="ns"),
    "dates": lambda: DAYS.rename("date"),
    "far dates": lambda: pd.Index(np.array(["0900-01-01", "1500-01-01", "9000-01-01"], "M8[s]")),
    "nanoseconds": lambda: pd.Index(np.array([-(2**62), 1, 2**62 + 1], "M8[ns]")),
    "zoneinfo": lambda: DAYS.tz_localize(zoneinfo.ZoneInfo("Europe/Oslo")),
    "pytz": lambda: DAYS.tz_localize(pytz().timezone("Europe/Oslo")),
    "pytz offset": lambda: DAYS.tz_localize(pytz().FixedOffset(-90)),
    "dateutil": lambda: DAYS.tz_localize(dateutil.tz.gettz("Europe/Oslo")),
    "dateutil offset": lambda: DAYS.tz_localize(dateutil.tz.tzoffset("here", 5400)),
    "dateutil UTC": lambda: DAYS.tz_localize(dateutil.tz.tzutc()),
    "local zone": lambda: DAYS.tz_localize(dateutil.tz.tzlocal()),
    "offset": lambda: DAYS.tz_localize(dt.timezone(-3 * HOUR)),
    "misnamed offset": lambda: DAYS.tz_localize(dt.timezone(HOUR, "CET")),
    "times": lambda: objects(dt.time(1), dt.time(2, 30), dt.time(3, 0, 0, 5)),
    "mixed": lambda: objects("a", 1, dt.date(2020, 1, 1)),
    "mixed times": lambda: objects(DAYS[0].tz_localize("Asia/Tokyo"), pd.Period("2020"), HOUR),
    "NumPy scalars": lambda: objects(np.datetime64("2020-01"), np.float32(0.5), np.str_("a")),
    "bytes": lambda: objects(b"a", b"\xff", b"c"),
    "nullable integers": lambda: pd.Index([3, 1, 2], dtype="Int64"),
    "nullable floats": lambda: pd.Index([0.5, 1, 2], dtype="Float64"),
    "nullable text": lambda: pd.Index(list("abc"), dtype="string"),
    "Arrow integers": lambda: arrow([3, 1, 2]),
    "Arrow text": lambda: arrow(list("abc")),
    "Arrow dates": lambda: arrow(list(DAYS.date)),
    "Arrow zoned": lambda: arrow(list(DAYS), pa.timestamp("us", "Europe/Oslo")),
    "Arrow decimals": lambda: arrow([decimal.Decimal(f"1.{n}0") for n in range(3)]),
    "Arrow dictionary": lambda: arrow(list("abc"), pa.dictionary(pa.int8(), pa.string())),
    "tuples": lambda: objects((1, "a"), (1, "b"), (2, ("c", Colour.RED))),
    "named tuples": lambda: objects(Point(0, 1), Point(1, 0), Point(1, 1)),
    "sets": lambda: objects(frozenset([1]), frozenset([2]), frozenset([3, 4])),
    "unsigned": lambda: pd.Index(np.uint64([2**64 - 1, 2**64 - 2, 1])),
    "huge integers": lambda: objects(10**30, 10**30 + 1, -(10**40)),
    "fractions": lambda: objects(*(fractions.Fraction(n, 3) for n in (1, 2, 4))),
    "decimals": lambda: objects(*map(decimal.Decimal, ["1.10", "2.5", "3"])),
    "UUIDs": lambda: objects(*(uuid.UUID(int=n) for n in (5, 2**100, 7))),
    "paths": lambda: objects(*map(pathlib.Path, ["a/b", "/c", "d.csv"])),
    "Windows paths": lambda: objects(*map(pathlib.PureWindowsPath, ["C:/a", "b", "c"])),
    "enum": lambda: objects(*Colour),
    "ordered enum": lambda: objects(*Rank),
    "integer enum": lambda: objects(*Size),
    "text enum": lambda: objects(*Word),
    "flags": lambda: objects(Access(0), Access.READ, Access.READ | Access.WRITE),
    "dataclasses": lambda: objects(Plot("n", 10), Plot("n", 9), Plot("s", 1)),
}
ROWS_ONLY = {
    "repeated": lambda: pd.Index(["a", "a", "b"], name="id"),
    "with a gap": lambda: pd.Index([1, None, 3], dtype="Int64"),
    "missing text": lambda: objects("a", None, np.nan),
    "missing time": lambda: DAYS.insert(1, pd.NaT)[:3],
    "missing zoned time": lambda: DAYS.insert(1, pd.NaT)[:3].tz_localize("dateutil/Europe/Oslo"),
    "two zones": lambda: objects(*(DAYS[0].tz_localize(z) for z in ("UTC", "CET", "Japan"))),
    "booleans": lambda: pd.Index([True, False, True]),
    "complex": lambda: pd.Index([1j, 2j, 3]),
    "Arrow lists": lambda: arrow([[1], [2, 3], []]),
    "any objects": lambda: objects(Alike(), Alike(), ipaddress.ip_address("192.0.2.1")),
}
READ_OTHERWISE = ("named tuples", "text enum", "any objects")
"""They come back as their base types, or as text that keeps them apart."""
# Nothing here needs the sampler, so that no case waits for a compile.
EVERYWHERE = """
u[g] ~ Bernoulli(0.5)
v[3] ~ Bernoulli(0.5)
Z = X * v
mu = u[g] + X @ v
y ~ Normal(mu, 1)
pick ~ Categorical(softmax(v))
"""
EVERY_GROUP = {"log_likelihood": True, "posterior_predictive": True}


def fitted(source, data):
    return jbayes.fit(source, data, seed=1, chains=1, draws=4, quiet=True).wait()


def reloaded(fit, folder):
    fit.save(folder / "fit.nc")
    return jbayes.load(folder / "fit.nc")


def assert_alike(ours, theirs):
    """The same values under labels that are equal, and read the same."""
    assert ours.keys() == theirs.keys() and ours.sizes == theirs.sizes
    for name in ours:
        assert ours[name].dims == theirs[name].dims
        np.testing.assert_array_equal(ours[name].values, theirs[name].values)
    for dim, index in ours.indexes.items():
        assert list(index) == list(theirs.indexes[dim])


def flat(labels):
    """As a column, which may not hold tuples."""
    labels = labels.to_flat_index()
    return pd.Index([*map(str, labels)]) if isinstance(labels[0], tuple) else labels


def available(kinds):
    return {k: make() for k, make in kinds.items() if "pytz" not in k or find_spec("pytz")}


@pytest.mark.parametrize("kind", available(KINDS))
def test_as_rows_groups_columns_and_outcomes(kind):
    labels = KINDS[kind]()
    g = pd.Series(flat(labels), labels)
    data = {
        "X": pd.DataFrame(np.eye(3) + 1, labels, labels),
        "g": g,
        "pick": g.astype("category")
        if flat(labels).inferred_type in ("floating", "decimal")
        else g,
        "y": pd.Series([0.5, np.nan, 2], labels),
    }
    fit = fitted(EVERYWHERE, data)
    loaded = fitted(EVERYWHERE, round_trip(fit.graph.columns))
    ours, theirs = loaded.to_idata(**EVERY_GROUP), fit.to_idata(**EVERY_GROUP)
    for group in ("posterior", "observed_data", "constant_data", *EVERY_GROUP):
        assert_alike(ours[group], theirs[group])
    assert set(ours["posterior_predictive"]["pick"].values.flat) <= {0, 1, 2}
    new = {"X": data["X"].iloc[:0:-1, ::-1], "g": g.iloc[:0:-1]}
    np.testing.assert_array_equal(loaded.predict(new)["mu"], fit["mu"].values[..., :0:-1])


def test_as_the_rows_of_a_saved_file(tmp_path):
    """One file has a table for each kind, since writing a file takes longer than all else here."""
    kinds = available(KINDS | ROWS_ONLY)
    data = {f"y{i}": pd.Series([0.5, 1, 2], labels) for i, labels in enumerate(kinds.values())}
    fit = fitted("m ~ Bernoulli(0.5)\n" + "\n".join(f"{y} ~ Normal(m, 1)" for y in data), data)
    loaded = reloaded(fit, tmp_path)
    xr.testing.assert_identical(loaded["m"], fit["m"])
    ours = loaded.idata["observed_data"]
    for kind, y in zip(kinds, data, strict=True):
        assert ours[y].values.tolist() == [0.5, 1, 2], kind
        saved, given = loaded.graph.columns[y].index, fit.graph.columns[y].index
        assert saved.name == given.name, kind
        if kind not in READ_OTHERWISE:
            assert list(map(str, saved)) == list(map(str, given)), kind


def test_a_loaded_fit_predicts_for_the_members_of_an_enum_and_saves_again(tmp_path):
    source = "u[levels(home, away)] ~ Bernoulli(0.5)\nmu = u[home] - u[away]\ny ~ Normal(mu, 1)"
    data = {"home": [Rank.MAJOR, Rank.PRIVATE], "away": [Rank.GENERAL] * 2, "y": [1.0, -1]}
    fit = fitted(source, data)
    loaded = reloaded(reloaded(fit, tmp_path), tmp_path)
    assert list(loaded["u"].indexes["levels(home, away)"]) == list(Rank)
    new = {"home": [Rank.PRIVATE], "away": [Rank.GENERAL]}
    np.testing.assert_array_equal(loaded.predict(new)["mu"], fit["mu"].values[..., 1:])


def test_a_label_of_any_other_class_is_known_by_its_text(tmp_path):
    hosts = [ipaddress.ip_address(f"192.0.2.{n}") for n in (1, 2)]
    fit = fitted("u[g] ~ Bernoulli(0.5)\nmu = u[g]\ny ~ Normal(mu, 1)", {"g": hosts, "y": [0, 1]})
    loaded = reloaded(fit, tmp_path)
    with pytest.raises(ModelError, match="Spell it as in the fit"):
        loaded.predict({"g": hosts[1:]})
    np.testing.assert_array_equal(loaded.predict({"g": ["192.0.2.2"]})["mu"], fit["mu"][..., 1:])


def test_unequal_labels_that_read_alike_stay_apart():
    first, second = Alike(), Alike()
    assert round_trip(objects(first, second, first)).factorize()[0].tolist() == [0, 1, 0]


def test_a_zone_of_unknown_name_keeps_its_summer_time():
    days = DAYS.tz_localize("Europe/Oslo")
    found = zones.zoned(days.tz_convert(None).to_numpy(), "my zone", zones.offsets(days))
    assert list(map(str, found)) == list(map(str, days))


@pytest.mark.parametrize("name", ["row", "y_present", "y_gap", "v_dim_0", "chain", "a/b"])
def test_a_column_may_be_named_like_a_dimension(name):
    source = f"u[`{name}`] ~ Bernoulli(0.5)\nv[3] ~ Bernoulli(0.5)\nmu = u[`{name}`] + sum(v)"
    fit = fitted(f"{source}\ny ~ Normal(mu, 1)", {name: [7, 9, 7, 9], "y": [1, None, 2, 3]})
    idata = fit.to_idata(**EVERY_GROUP)
    for variable in ("u", "v", "mu"):
        np.testing.assert_array_equal(idata["posterior"][variable], fit[variable])
    assert idata["posterior"]["y_imputed"].shape == (1, 4, 1)
    for group in EVERY_GROUP:
        assert idata[group]["y"].dims[2:] == idata["observed_data"]["y"].dims
