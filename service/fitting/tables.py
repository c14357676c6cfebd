"""A table, sent as columns by name, as records or as text. A column is read and checked only when it is asked for."""

import contextlib
import itertools
import re
import struct
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from service import budget
from service.arrays import Array, as_vector
from service.errors import RequestError, pointer_to, shorten
from service.fitting.cells import GAPS, CellError, read_numbers
from service.fitting.dates import DATE, Moments, read_dates
from service.fitting.headers import column_name
from service.fitting.table_text import check_width, split_text
from service.limits import enforce

Label = str | float
Origins = Mapping[str, np.datetime64]

NEIGHBOUR_ROWS = 1000
_NUMERIC = {int, float, bool, type(None)}
# Not 007, and no more digits than a float holds.
_NUMERIC_LABEL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,15})?")


class Table:
    """`cells` gives a column by its place among the headings, and `locate` the pointer to one of its rows."""

    def __init__(
        self,
        headings: Sequence[str],
        cells: Callable[[int], Any],
        locate: Callable[[int, int | None], str],
        wanted: Iterable[str],
        origins: Origins | None,
        delimiter: str = ",",
        texts: Sequence[str] = (),
    ):
        self._headings, self._cells, self._locate = headings, cells, locate
        self._delimiter, self._texts = delimiter, texts
        self._places = _places(headings)
        self._wanted, self._given_origins = {name.casefold() for name in wanted}, origins
        self._read: dict[str, Array | Moments] = {}
        self._count = 0
        self.names = list(self._places)
        self.notes: list[dict[str, str]] = []
        self.origins: dict[str, np.datetime64] = {}

    def heading(self, name: str) -> str:
        """As it was written, with any unit."""
        return " ".join(self._headings[self._place(name)].lstrip("#").split())

    def numbers(self, name: str) -> Array:
        """A lone number, a vector, or a matrix with a row for each row. Gaps are NaN, and dates count in days."""
        column = self._column(name)
        if not isinstance(column, Moments):
            return column
        if name not in self.origins:
            self.origins[name] = self._origin(name, column)
        days: Array = (column.times - self.origins[name]) / np.timedelta64(1, "D")
        return days

    def labels(self, name: str) -> tuple[Array, list[Label]]:
        """Each row's place in the list of distinct labels, which is in order of first appearance; -1 at a gap."""
        cells = self._list(name)
        # A label mostly repeats the one above it, and comparing is quicker than hashing.
        objects = np.fromiter(cells, object, len(cells))
        changes = np.append(True, objects[1:] != objects[:-1])
        firsts = objects[changes].tolist()
        if not {list, dict}.isdisjoint(map(type, firsts)):
            with self._reading(name):
                _refuse_nested(cells, "label")
        distinct: dict[Any, int] = defaultdict(itertools.count().__next__)
        numbers = np.fromiter(map(distinct.__getitem__, firsts), int, len(firsts))[changes.cumsum() - 1]
        tidy = {cell: _tidy_label(cell) for cell in distinct}
        spellings = [label for label in dict.fromkeys(tidy.values()) if label is not None]
        if self._texts and all(_NUMERIC_LABEL.fullmatch(str(label)) for label in spellings):
            tidy = {cell: label and (float if "." in cell else int)(label) for cell, label in tidy.items()}
        labels = [label for label in dict.fromkeys(tidy.values()) if label is not None]
        self._note_alike(name, spellings, merged=len(labels) < len(spellings))
        places = {label: place for place, label in enumerate(labels)}
        return np.array([places.get(label, -1) for label in tidy.values()])[numbers], labels

    def _note(self, code: str, detail: str) -> None:
        if (note := {"code": code, "detail": detail}) not in self.notes:
            self.notes.append(note)

    def _note_alike(self, name: str, spellings: list[Label], merged: bool) -> None:
        seen: dict[Label, Label] = {}
        for label in spellings:
            key = float(label) if merged else unicodedata.normalize("NFKC", str(label)).casefold().rstrip(".")
            if (other := seen.setdefault(key, label)) != label:
                both = f"{shorten(str(other), 30)!r} and {shorten(str(label), 30)!r}"
                self._note("similar_labels", f"In {name}, {both} count as {'one group' if merged else 'two groups'}.")
                return

    def _place(self, name: str) -> int:
        first, *others = self._places[name]
        if others:
            both = " and ".join(repr(shorten(self._headings[place], 30)) for place in (first, others[0]))
            own = [other for other, places in self._places.items() if places in ([first], others[:1])]
            remedy = f"Write {' or '.join(own)}" if own else "Rename one"
            detail = f"The columns {both} are both {shorten(name)}. {remedy}."
            raise RequestError("duplicate_name", detail, self._locate(others[0], None))
        return first

    def _list(self, name: str) -> list[Any]:
        cells = self._cells(self._place(name))
        if not isinstance(cells, list) or not cells:
            detail = f"Column {shorten(name)} must be a list with a cell for each row."
            raise RequestError("bad_table", detail, self._locate(self._place(name), None))
        return cells

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        budget.check()
        try:
            yield
        except CellError as error:
            cell = shorten(str(self._list(name)[error.row]), 40)
            detail = f"Row {error.row} (counting from 0) of column {shorten(name)} holds {cell!r}, {error.reason}."
            raise RequestError(error.code, detail, self._locate(self._place(name), error.row)) from None

    def _column(self, name: str) -> Array | Moments:
        if name not in self._read:
            place = self._place(name)
            cells = self._cells(place)
            with self._reading(name):
                lone = isinstance(cells, int | float)
                column = np.array(float(cells)) if lone else self._convert(name, cells or self._list(name))
            self._count += (column.times if isinstance(column, Moments) else column).size
            enforce("max_values", self._count, self._locate(place, None))
            self._read[name] = column
        return self._read[name]

    def _convert(self, name: str, cells: Any) -> Array | Moments:
        if not self._texts:
            cells = cells if isinstance(cells, list) else self._list(name)
            with contextlib.suppress(struct.error):
                return as_vector(cells).copy()
            kinds = set(map(type, cells))
            if kinds <= _NUMERIC:
                return np.array(cells, float)
            if list in kinds:
                return _matrix(cells)
            _refuse_nested(cells, "number")
            cells = ["" if cell is None else str(cell).strip().replace("\n", " ") for cell in cells]
        if _holds_dates(cells):
            return read_dates(cells)
        numbers, assumption = read_numbers(cells, self._delimiter, map(_first_cells, self._texts))
        if assumption:
            self._note("decimal_mark", f"In {shorten(name)}, {assumption}.")
        return numbers

    def _origin(self, name: str, column: Moments) -> np.datetime64:
        if self._given_origins is not None:
            if name not in self._given_origins:
                detail = f"Column {shorten(name)} holds dates here, but numbers in data. Send numbers."
                raise RequestError("bad_table", detail, self._locate(self._place(name), None))
            return self._given_origins[name]
        # One origin for all the dates that a model reads keeps their differences right.
        used: list[Array | Moments] = [column]
        for other in self.names:
            # A column of labels need not be readable as dates. Any other is refused when it is asked for.
            with contextlib.suppress(RequestError):
                if other != name and other.casefold() in self._wanted and _holds_dates(self._list(other)):
                    used.append(self._column(other))
        alike = [other.times for other in used if isinstance(other, Moments) and other.dated == column.dated]
        origin: np.datetime64 = np.nanmin(np.concatenate(alike))
        text = str(np.datetime_as_string(origin, "auto" if column.dated else "s")).replace("T", " ")
        since = text if column.dated else text.partition(" ")[2]
        self._note("dates", f"{shorten(name)} was read as {column.reading}, and counts in days from {since}.")
        return origin


def read_table(
    data: Mapping[str, Any] | list[Any] | str,
    pointer: str = "/data",
    wanted: Iterable[str] = (),
    origins: Origins | None = None,
) -> Table:
    """`wanted` has the names in the model, which tell the header from titles and units.

    `origins` are those of an earlier table, whose dates this one continues.
    """
    wanted = set(wanted)
    if isinstance(data, str):
        return _from_text(data, pointer, wanted, origins)
    if isinstance(data, list):
        for row, record in enumerate(data):
            if not isinstance(record, dict):
                detail = 'Each record must be an object, such as {"t": 1, "y": 2.5}.'
                raise RequestError("bad_table", detail, pointer_to(pointer, row))
    keys = list(dict.fromkeys(itertools.chain.from_iterable(data)) if isinstance(data, list) else data)
    check_width(keys, pointer)

    def cells(place: int) -> Any:
        key = keys[place]
        return [record.get(key) for record in data] if isinstance(data, list) else data[key]

    def locate(place: int, row: int | None) -> str:
        if isinstance(data, list):
            return pointer if row is None else pointer_to(pointer, row, keys[place])
        return pointer_to(pointer, keys[place], *([] if row is None else [row]))

    return Table(keys, cells, locate, wanted, origins)


def _from_text(text: str, pointer: str, wanted: set[str], origins: Origins | None) -> Table:
    found = split_text(text, pointer, {name.casefold() for name in wanted})
    header, columns = found.header, found.columns

    def cells(place: int) -> list[str]:
        return list(map(str.strip, columns[place].split("\n")))

    table = Table(header.headings, cells, lambda *_: pointer, wanted, origins, header.delimiter, columns)
    for units in header.units:
        line = shorten(", ".join(filter(None, units)))
        table.notes.append({"code": "units_row", "detail": f"{line!r} under the header was taken for units."})
    return table


def _holds_dates(cells: list[Any]) -> bool:
    first = next((text for cell in cells if cell is not None and (text := str(cell).strip()) not in GAPS), "")
    return bool(DATE.fullmatch(first))


def _first_cells(column: str) -> list[str]:
    budget.check()
    return list(map(str.strip, column.split("\n", NEIGHBOUR_ROWS)[:NEIGHBOUR_ROWS]))


def _places(headings: Sequence[str]) -> dict[str, list[int]]:
    """The columns that each name may mean. Where `V (in)` and `V (out)` share a name, each also has its own."""
    short: dict[str, list[int]] = defaultdict(list)
    for place, heading in enumerate(headings):
        short[column_name(heading)].append(place)
    short.pop("", None)
    places = dict(short)
    for name, sharing in short.items():
        if len(sharing) > 1:
            full: dict[str, list[int]] = defaultdict(list)
            for place in sharing:
                full[column_name(headings[place], with_unit=True)].append(place)
            places |= {other: own for other, own in full.items() if other == name or other not in short}
    return places


def _tidy_label(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return None if (label := unicodedata.normalize("NFC", cell.strip())) in GAPS else label


def _refuse_nested(cells: list[Any], what: str) -> None:
    if not {list, dict}.isdisjoint(map(type, cells)):
        row = next(row for row, cell in enumerate(cells) if isinstance(cell, list | dict))
        raise CellError(row, f"which is not a {what}")


def _matrix(rows: list[Any]) -> Array:
    width = len(next(row for row in rows if isinstance(row, list)))
    enforce("max_values", width * len(rows), "/data")
    for index, row in enumerate(rows):
        if row is not None and not (isinstance(row, list) and len(row) == width > 0 and {*map(type, row)} <= _NUMERIC):
            raise CellError(index, f"but each row of this matrix must be a list of {width or 'some'} numbers")
    return np.array([row or [None] * width for row in rows], float)
