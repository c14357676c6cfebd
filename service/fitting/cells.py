"""Read a column of text as numbers. One decimal mark holds for the whole column, and is never guessed silently."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from service.arrays import Array

GAPS = frozenset(["", "null", "NULL", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "#N/A"])
_WORDS = {**dict.fromkeys(map(str.lower, GAPS), "nan"), "true": "1", "false": "0"}

_LOOK_ALIKES = {"−": "-", "–": "-", "－": "-", "．": "."}
_SPACES = " '’\u00a0\u2009\u202f"
_OTHER_MARK = {".": ",", ",": "."}
_MARK_NAMES = {".": "point", ",": "comma"}


def _grouped(mark: str) -> str:
    return rf"[-+]?[1-9]\d{{0,2}}(?:[{_OTHER_MARK[mark]}{_SPACES}]\d{{3}})+(?:[{mark}]\d*)?"


def _number(mark: str) -> str:
    return rf"(?:[-+]?(?:\d+(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|{_grouped(mark)})"


NUMBER = re.compile(f"{_number('.')}|{_number(',')}")
# These search a column that has a cell to a line.
_GROUPED = {mark: re.compile(f"^{_grouped(mark)}$", re.M) for mark in ".,"}
_ONLY_WITH = {mark: re.compile(f"^(?!{_number(other)}$){_number(mark)}$", re.M) for mark, other in _OTHER_MARK.items()}
_TWO_WAYS = re.compile(r"^[-+]?[1-9]\d{0,2}([.,])\d{3}$", re.M)
_HUNDREDS = re.compile(r"^[-+]?[1-9]\d\d$", re.M)


class CellError(Exception):
    """`reason` completes a sentence that has quoted the cell."""

    def __init__(self, row: int, reason: str, code: str = "bad_cell"):
        self.row, self.reason, self.code = row, reason, code


def read_numbers(cells: Sequence[str], delimiter: str, neighbours: Iterable[Sequence[str]]) -> tuple[Array, str]:
    """The numbers, with NaN at gaps, and what was assumed, if anything.

    `neighbours` are the first cells of each column. They are read only if this one leaves its mark open.
    """
    text = "\n".join(cells).lower()
    for symbol, plain_symbol in _LOOK_ALIKES.items():
        text = text.replace(symbol, plain_symbol)
    mark, assumption = _decimal_mark(text, delimiter, neighbours)
    separators = _OTHER_MARK[mark] + _SPACES
    if any(separator in text for separator in separators):
        removal = str.maketrans("", "", separators)
        text = _GROUPED[mark].sub(lambda number: number[0].translate(removal), text)
    # float() would accept an underscore, and a point that is not this column's mark.
    text = text.replace("_", "?").replace(_OTHER_MARK[mark], "?").replace(mark, ".")
    plain = text.split("\n")
    remaining = iter(plain)
    try:
        numbers = np.fromiter(map(float, map(_WORDS.get, remaining, plain)), float, len(cells))
    except ValueError:
        row = len(plain) - sum(1 for _ in remaining) - 1
        if NUMBER.fullmatch(cells[row]):
            raise CellError(row, f"but the column has decimal {_MARK_NAMES[mark]}s. Use one mark throughout") from None
        raise CellError(row, "which is not a number. Correct it, or empty the cell to drop the row") from None
    if (infinite := np.isinf(numbers)).any():
        raise CellError(int(infinite.argmax()), "which is not finite. Correct it, or empty the cell to drop the row")
    return numbers, assumption


def _proven_mark(text: str) -> str:
    """The decimal mark of the first number that reads in one way only; empty if there is none."""
    if "." not in text and "," not in text:
        return ""
    # Where only one mark occurs, it is the likelier, and finding it early spares a search for the other.
    marks = sorted(".,", key=text.count, reverse=True)
    return next((mark for mark in marks if _ONLY_WITH[mark].search(text)), "")


def _decimal_mark(text: str, delimiter: str, neighbours: Iterable[Sequence[str]]) -> tuple[str, str]:
    # Commas between cells leave no reason to doubt a point.
    if delimiter == "," and "," not in text:
        return ".", ""
    if mark := _proven_mark(text):
        return mark, ""
    doubtful = ("." in text or "," in text) and _TWO_WAYS.search(text)
    if not doubtful:
        return ".", ""
    number, mark = doubtful[0], doubtful[1]
    numeric = (cells for cells in neighbours if all(cell in GAPS or NUMBER.fullmatch(cell) for cell in cells))
    proven = {_proven_mark("\n".join(cells)) for cells in numeric} - {""}
    if proven == {mark}:
        return mark, ""
    if proven == {_OTHER_MARK[mark]}:
        return proven.pop(), f"{number} was read as {number.replace(mark, '')}, going by the other columns"
    # Semicolons come from regions with a decimal comma. 950 beside 1.250 suggests that the point groups thousands.
    if (delimiter == ";") if mark == "," else not _HUNDREDS.search(text):
        return mark, f"{number} was read with a decimal {_MARK_NAMES[mark]}, not as thousands" * (delimiter == ";")
    whole, fraction = number.split(mark)
    reason = f"which may mean {whole}{fraction} or {whole}.{fraction}0. Write the column in one of those ways"
    raise CellError(text.count("\n", 0, doubtful.start()), reason, "ambiguous_number")
