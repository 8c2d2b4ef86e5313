"""Write probebox recipes in Python.

A recipe is a `recipe.py` with a function `start`, which finds `sites`, asks for a `stream` or a
`tally` on them, and returns the `Recipe` that the host calls for the rest of the run.

The top level of a module runs while the recipe is built. Import everything there, because a run
has no files, and use this module only from `start` onwards.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeVar, cast

from componentize_py_types import Err
from wit_world.imports import output, probes, run, symbols, target, types

SECOND = 1_000_000_000

ErrorKind = Literal["invalid", "not_found", "unavailable", "other"]
Value = bool | int | float | str | None
"""A parameter, a value from an event, or a cell of a table. None could not be read."""
Rows = Iterable[Iterable[Value]]
_T = TypeVar("_T", bool, int, str)


class Error(Exception):
    """A failure, with a message for the operator. Uncaught, it ends the run without a traceback."""

    def __init__(self, message: str, kind: ErrorKind = "other") -> None:
        super().__init__(message)
        self.kind = kind


class Hex(int):
    """An integer that reads best in hexadecimal: a pointer, its token, or flags."""


@contextmanager
def _asking() -> Iterator[None]:
    try:
        yield
    except Err as failure:
        kind = cast("ErrorKind", failure.value.kind.name.lower())
        raise Error(failure.value.message, kind) from None


def _unwrap(value: types.Value) -> Value:
    if isinstance(value, types.Value_Null):
        return None
    return Hex(value.value) if isinstance(value, types.Value_Hex) else value.value


def _wrap(value: Value) -> types.Value:
    match value:
        case None:
            return types.Value_Null()
        case bool():
            return types.Value_Boolean(value)
        case int() if not -(2**63) <= value < 2**64:
            raise OverflowError(f"{value} does not fit in 64 bits")
        case int() if value < 0:
            return types.Value_Signed(value)
        case Hex():
            return types.Value_Hex(value)
        case int():
            return types.Value_Unsigned(value)
        case float():
            return types.Value_Real(value)
        case str():
            return types.Value_Text(value)
    raise TypeError(f"a cell cannot hold a {type(value).__name__}")


def _each(texts: str | Iterable[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())


def parameters(name: str, kind: type[_T]) -> list[_T]:
    """The values of a parameter of `recipe.toml` that repeats or may be absent."""
    values: list[Any] = [_unwrap(value) for value in run.parameter(name)]
    if not all(isinstance(value, kind) for value in values):
        raise TypeError(f"the parameter `{name}` is no {kind.__name__}")
    return values


def parameter(name: str, kind: type[_T]) -> _T:
    """A parameter of `recipe.toml`. A duration is an `int` of nanoseconds."""
    match parameters(name, kind):
        case [value]:
            return value
    raise Error(f"the parameter `{name}` must have one value", "invalid")


def tick_every(nanoseconds: int) -> None:
    """Asks for a call of `Recipe.tick` at this interval. Zero turns ticks off."""
    run.tick_every(nanoseconds)


def now() -> int:
    """Nanoseconds since recording began. It stands still during a call from the host."""
    return run.now()


def stop() -> None:
    """Ends the run normally, once the current call from the host returns."""
    run.stop()


def release() -> str:
    """The kernel's release, as `uname -r` prints it."""
    return target.release()


def architecture() -> str:
    """`x86_64`, `arm64`, `arm` or `ppc64le`."""
    return target.architecture()


def modules() -> list[str]:
    """The names of the kernel's modules."""
    with _asking():
        return target.modules()


class Source(NamedTuple):
    """A line of source code."""

    file: str
    line: int


class Variable(NamedTuple):
    """A parameter or a local, and whether it can be read at its site."""

    name: str
    type_name: str
    parameter: bool
    available: bool


class Member(NamedTuple):
    """A field and its offset in bytes, or an enum's case and its value."""

    name: str
    type_name: str
    value: int


class Site(NamedTuple):
    """One spot where a probe can go. `wit/symbols.wit` describes the fields."""

    id: int
    function: str
    symbol: str
    offset: int
    module: str
    section: str
    kind: str
    returns: bool
    skip: str | None

    def variables(self) -> list[Variable]:
        """The parameters and locals in scope here."""
        with _asking():
            return [Variable(**vars(variable)) for variable in symbols.variables(self.id)]


def sites(
    place: str,
    *,
    or_else: str | Iterable[str] = (),
    at_return: bool = False,
    inlines: bool = False,
    callees: int = 0,
    exclude: str | Iterable[str] = (),
    section: str | None = None,
    file: str | None = None,
    regex: str | None = None,
    taking: str | Iterable[str] = (),
) -> list[Site]:
    """Every site at a place, such as `tcp_*`, narrowed as by `probebox funcs`. None is an error.

    The places in `or_else` are searched instead, in order, if it has no site that can be probed.
    """
    with _asking(), symbols.Query(place) as query:
        if at_return:
            query.at_return()
        if inlines:
            query.with_inlines()
        query.with_callees(callees)
        for narrow, texts in (
            (query.or_else, or_else),
            (query.exclude, exclude),
            (query.in_section, section),
            (query.in_file, file),
            (query.matching, regex),
            (query.taking, taking),
        ):
            for text in _each(texts):
                narrow(text)
        found: list[Site] = []
        while page := query.next_page():
            found += (Site(**vars(site)) for site in page)
    return found


def sources(sites: Iterable[Site]) -> list[Source | None]:
    """Where each site is in the source; None without debug info."""
    with _asking():
        found = symbols.sources([site.id for site in sites])
    return [Source(**vars(source)) if source else None for source in found]


def lines(place: str) -> list[Source]:
    """The lines that can be probed in the functions at a place."""
    with _asking():
        return [Source(**vars(source)) for source in symbols.lines(place)]


def members(type_name: str) -> list[Member]:
    """The fields or cases of a type, such as `struct sk_buff`."""
    with _asking():
        return [Member(**vars(member)) for member in symbols.members(type_name)]


def parse(text: str) -> tuple[str, list[str]]:
    """Splits what an operator types, `PLACE [VALUE]...`, into the place and the values."""
    with _asking():
        definition = probes.parse(text)
    return definition.place, definition.values


class Bucket(NamedTuple):
    """One step of a distribution: its lowest value, and how many values fell in it."""

    low: int
    hits: int


@dataclass(frozen=True)
class Group:
    """The events of a tally that have the same key. The last four describe the measured field."""

    key: tuple[Value, ...]
    count: int
    sum: int
    min: int
    max: int
    buckets: list[Bucket]


@dataclass(frozen=True)
class Probe:
    """An armed probe. Its `id` is what the field `$probe` holds in its events."""

    id: int

    def unfinished(self) -> "Events":
        """The oldest paired calls that were still running at the end. For `Recipe.finish` only."""
        with _asking():
            return Events(probes.unfinished(self.id))

    def remove(self) -> None:
        """Disarms the probe, and returns its sites to the budget."""
        with _asking():
            probes.remove(self.id)


class Tally(Probe):
    """A probe whose events the host counts."""

    def groups(self, *, take: bool = False) -> list[Group]:
        """The groups so far, the largest count first. With `take`, the tally starts again."""
        with _asking():
            groups = (probes.take_groups if take else probes.groups)(self.id)
        return [
            Group(
                tuple(map(_unwrap, group.key)),
                group.count,
                group.sum,
                group.min,
                group.max,
                [Bucket(bucket.low, bucket.count) for bucket in group.buckets],
            )
            for group in groups
        ]


def _request(
    sites: Iterable[Site],
    read: str | Iterable[str],
    where: str | None = None,
    paired: bool = False,
    fill_from: Probe | None = None,
) -> probes.Request:
    request = probes.Request([site.id for site in sites])
    for value in _each(read):
        request.read(value)
    if where is not None:
        request.filter(where)
    if paired:
        request.pair()
    if fill_from:
        request.fill_from(fill_from.id)
    return request


def stream(
    sites: Iterable[Site],
    *,
    read: str | Iterable[str] = (),
    where: str | None = None,
    paired: bool = False,
    fill_from: Probe | None = None,
) -> Probe:
    """Hands every event at these sites to `Recipe.events`.

    Each of `read` is `[NAME=]EXPR[:TYPE]`, and becomes a field beside those that `wit/probes.wit`
    lists, such as `$comm`. With a `?` at its end, the target may lack it. `where` is a condition
    on fields. `paired` gives one event for each call, when it returns. The first hit of
    `fill_from` during that call fills its values that are None.
    """
    with _asking(), _request(sites, read, where, paired, fill_from) as request:
        return Probe(request.stream())


def stand_by(sites: Iterable[Site], *, read: str | Iterable[str]) -> Probe:
    """Keeps the events at these sites for another probe's `fill_from` alone."""
    with _asking(), _request(sites, read) as request:
        return Probe(request.stand_by())


def tally(
    sites: Iterable[Site],
    *,
    by: str | Iterable[str] = (),
    measure: str | None = None,
    read: str | Iterable[str] = (),
    where: str | None = None,
    paired: bool = False,
    fill_from: Probe | None = None,
) -> Tally:
    """Counts events by some fields, and may measure one. It is much cheaper than a `stream`."""
    with _asking(), _request(sites, read, where, paired, fill_from) as request:
        return Tally(request.tally(_each(by), measure))


class Events:
    """Events in time order, read a field at a time. They last until the host's call returns."""

    def __init__(self, batch: probes.Batch) -> None:
        self._batch = batch

    def __len__(self) -> int:
        return self._batch.size()

    def numbers(self, field: str) -> list[int]:
        """A field as signed 64-bit integers. Null and strings give 0."""
        with _asking():
            return self._batch.numbers(field)

    def texts(self, field: str) -> list[str]:
        """A field as the operator would see it. Null gives the empty string."""
        with _asking():
            return self._batch.texts(field)

    def values(self, field: str) -> list[Value]:
        """A field with its type, and None where it could not be read."""
        with _asking():
            return list(map(_unwrap, self._batch.values(field)))

    def print(self, positions: Iterable[int] | None = None) -> None:
        """Shows the operator the events at these positions, or else all."""
        self._batch.print(None if positions is None else list(positions))


class Recipe:
    """A running recipe. Each method does nothing unless it is overridden."""

    def events(self, events: Events) -> None:
        """Takes the next events of the probes that stream."""

    def tick(self) -> None:
        """Called at the interval given to `tick_every`."""

    def finish(self) -> None:
        """Reports, once recording has stopped and every event has been delivered."""


class Table:
    """Rows with named columns, which the host aligns, or writes as JSON.

    The method that adds a column says how it combines when several hosts' results are merged.
    The host scales the units `ns` and `bytes` for reading, and shows any other as it is.
    """

    def __init__(self, name: str) -> None:
        self._table = output.Table(name)

    def key(self, name: str, unit: str = "") -> Self:
        """Adds a column that tells rows apart."""
        return self._column(name, unit, output.Role.KEY)

    def sum(self, name: str, unit: str = "") -> Self:
        """Adds a column whose cells add up."""
        return self._column(name, unit, output.Role.SUM)

    def min(self, name: str, unit: str = "") -> Self:
        """Adds a column of least values."""
        return self._column(name, unit, output.Role.MIN)

    def max(self, name: str, unit: str = "") -> Self:
        """Adds a column of greatest values."""
        return self._column(name, unit, output.Role.MAX)

    def derived(self, name: str, unit: str = "") -> Self:
        """Adds a column that follows from other data, like a mean, and is left out of a merge."""
        return self._column(name, unit, output.Role.DERIVED)

    def _column(self, name: str, unit: str, role: output.Role) -> Self:
        self._table.column(name, unit, role)
        return self

    def print(self, rows: Rows) -> None:
        """Writes these rows as a whole table."""
        self._table.print(_cells(rows))

    def append(self, rows: Rows) -> None:
        """Writes these rows beneath those appended before, as in a log."""
        self._table.append(_cells(rows))

    def preview(self, rows: Rows) -> None:
        """Shows these rows on a terminal, in place of the last preview."""
        self._table.preview(_cells(rows))

    def live(self, rows: Callable[[], Rows]) -> Recipe:
        """A whole recipe: previews these rows every second, and prints them at the end."""
        tick_every(SECOND)
        return _Live(self, rows)


def _cells(rows: Rows) -> list[list[types.Value]]:
    return [list(map(_wrap, row)) for row in rows]


@dataclass
class _Live(Recipe):
    table: Table
    rows: Callable[[], Rows]

    def tick(self) -> None:
        self.table.preview(self.rows())

    def finish(self) -> None:
        self.table.print(self.rows())


def histogram(name: str, buckets: Sequence[tuple[int, int]], key: str = "", unit: str = "") -> None:
    """Writes a distribution of (value, count), with its percentiles."""
    output.histogram(name, key, unit, [types.Bucket(*bucket) for bucket in buckets])
