"""Find the header of a table's text and what separates its cells, and name its columns as a formula would."""

import contextlib
import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import TYPE_CHECKING

from service import budget
from service.fitting.cells import GAPS, NUMBER
from service.fitting.dates import DATE

if TYPE_CHECKING:
    from _csv import Reader

# In order of preference. Two spaces stand for a run of two or more, which lets a cell hold single ones.
DELIMITERS = ("\t", ";", "|", ",", " ", "  ")
# Rows under a header that show whether it fits them.
TRIAL_ROWS = 12
MAX_UNIT_ROWS = 3

_UNIT = re.compile(r"(?<=\S)\s*(?:\((?:[^()]|\([^()]*\))*\)|\[[^\[\]]*\])$")
_WIDE_GAP = re.compile(r"[ \t]{2,}")
# Such as <0.5 or 12 mV: a measurement, though no number. 1/s and 10^3 are units.
_MEASUREMENT = re.compile(r"[<>≤≥~$€£]\s*[-+]?[\d.]|[-+]?\d[\d.,]*\s*(?:[^\W\d]|[%°±*])")

Rank = tuple[int, ...]


@dataclass
class Header:
    delimiter: str
    headings: list[str]
    units: list[list[str]]  # the rows of text between it and the data
    lines: int  # up to the data


def split(lines: Iterable[str], delimiter: str) -> "Reader":
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    elif delimiter == "  ":
        lines, delimiter = (_WIDE_GAP.sub("\t", line.strip()) for line in lines), "\t"
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def column_name(heading: str, with_unit: bool = False) -> str:
    """`Flow rate (l/s)` is Flow_rate, or with its unit, Flow_rate_l_s."""
    name = unicodedata.normalize("NFKC", heading[:200]).strip()
    if not name.isidentifier():
        name = "_".join(re.findall(r"[\w\u0300-\u036f]+", name if with_unit else _UNIT.sub("", name)))
    return "_" * name[:1].isdigit() + name


def find_header(lines: Sequence[str], wanted: Set[str]) -> Header | None:
    """The row of names that fits the rows under it, and that has most of the `wanted` names, which are casefolded."""
    text = "".join(lines)
    best = []
    # Tabs that are not there leave one column, and those that are may stand for spaces.
    for delimiter in (delimiter for delimiter in DELIMITERS if delimiter in text or delimiter in "\t "):
        # The first of equals, so that no rows above a repeated header are lost.
        if found := max(_candidates(lines, delimiter, wanted), key=lambda found: found[0], default=None):
            best.append(found)
    return max(best, key=lambda found: found[:2])[2] if best else None


def _is_value(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell.replace("−", "-")) or DATE.fullmatch(cell))


def _candidates(lines: Sequence[str], delimiter: str, wanted: Set[str]) -> Iterator[tuple[Rank, bool, Header]]:
    """Each row that may be the header, after its rank and whether every trial row fits it."""
    rows, ends, reader = [], [], split(lines, delimiter)
    with contextlib.suppress(csv.Error):
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows.append(_joined_units(cells) if delimiter == " " else cells)
                ends.append(reader.line_num)
    valued = [any(map(_is_value, row)) for row in rows]
    for index, row in enumerate(rows):
        budget.check()
        # Some names may be numbers, such as years or wavelengths, if others are known.
        if valued[index] and sum(valued[:index]) > TRIAL_ROWS:
            continue
        matches = len(wanted & {column_name(cell).casefold() for cell in row})
        if valued[index] and matches < 2:
            continue
        first = index + 1
        following = [place for place in range(first, min(first + MAX_UNIT_ROWS + 1, len(rows))) if valued[place]]
        while following and first < following[0] and _holds_units(rows[first], rows[following[0]]):
            first += 1
        below = rows[first : first + TRIAL_ROWS]
        headings = _aligned(row, below, delimiter != "," or (bool(below) and lines[ends[first] - 1].startswith('"')))
        fitting = [_fits(headings, cells, delimiter) for cells in below if not cells[0].startswith("# ")]
        fits = bool(following) and 2 * sum(fitting) >= len(fitting) > 0
        if fits or matches:
            named = sum(map(bool, headings))
            rank = (fits, matches > 0, not row[0].startswith("# "), matches, named > 1)
            yield rank, all(fitting), Header(delimiter, headings, rows[index + 1 : first], ends[first - 1])


def _joined_units(cells: list[str]) -> list[str]:
    """Splitting at spaces parts `t (s)`."""
    joined: list[str] = []
    for cell in cells:
        if joined and cell[:1] + cell[-1:] in ("()", "[]") and not joined[-1].endswith((")", "]")):
            joined[-1] += f" {cell}"
        else:
            joined.append(cell)
    return joined


def _holds_units(row: list[str], data: list[str]) -> bool:
    above_values = [cell for cell, below in zip(row, data, strict=False) if _is_value(below)]
    return not GAPS.issuperset(above_values) and not any(map(_MEASUREMENT.match, above_values))


def _aligned(row: list[str], below: list[list[str]], whole_cells: bool) -> list[str]:
    """A heading for each cell of a row. Without `whole_cells`, an unquoted decimal comma may have split one."""
    width = Counter(map(len, below)).most_common(1)[0][0] if below else len(row)
    if row[0] in ("#", "%") and len(row) == width + 1:
        return row[1:]
    # R and pandas print row numbers under no heading.
    if len(row) == width - 1 and whole_cells:
        numbers = [cells[0] for cells in below]
        if any(numbers == [str(start + count) for count in range(len(below))] for start in (0, 1)):
            return ["", *row]
    return row


def _fits(headings: list[str], cells: list[str], delimiter: str) -> bool:
    if delimiter.startswith(" ") and len(cells) != len(headings):
        return False
    # A tab may only pad a comma or a semicolon.
    if any(cells[len(headings) :]) or (delimiter == "\t" and headings[0].endswith((",", ";"))):
        return False
    return any(heading and _is_value(cell) for heading, cell in zip(headings, cells, strict=False))
