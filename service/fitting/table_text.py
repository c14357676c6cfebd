"""Split the text of a table into columns. Each is kept as one string, a cell to a line, which takes little memory."""

import csv
import io
import itertools
import re
from collections.abc import Set
from dataclasses import dataclass

from service import budget
from service.errors import RequestError, shorten
from service.fitting.headers import Header, find_header, split
from service.limits import enforce

# The header is sought within this much of the text, after any leading comments.
HEAD_LINES, HEAD_CHARACTERS = 200, 500_000
MAX_COLUMNS = 20_000
ROWS_PER_BLOCK, CELLS_PER_BLOCK = 500, 500_000
SUMMARY_ROWS = 6

# Each pattern takes a line with the line end before it, which is far faster to find than `^`.
_NO_CELLS = re.compile(r'\n(?:(?:[ \t\xa0\x1a\f,;|]++|"")*+|```\w*|(?=[+|: \t]*+(?:--|==))[-=+|: \t]++)(?=\n)')
_COMMENT = re.compile(r"\n *#(?!N/A|[A-Z/0]+[!?])[^\n]*")
_LEADING_COMMENTS = re.compile(r"(?:#[^\n]*\n(?=(?:#[^\n]*\n){4}))*+")
_SUMMARY = re.compile(r"(?:grand |sub)?totals?|sum(?:me)?|gesamt|mean|average|avg|median|std\.? ?dev", re.I)


@dataclass
class SplitText:
    header: Header
    columns: list[str]
    rows: int


def split_text(text: str, pointer: str, wanted: Set[str]) -> SplitText:
    budget.expect(len(text) * 5e-8)
    if text.startswith(("PK\x03\x04", "ÐÏ\x11à")):
        raise RequestError("bad_table", "This is a workbook or an archive. Save the sheet as CSV.", pointer)
    text = text.lstrip("\ufeff").replace("\0", "").replace("\r\n", "\n").replace("\r", "\n")
    enforce("max_values", text.count("\n"), pointer, "Send fewer rows.")
    if any(
        text.find("\n", end - HEAD_CHARACTERS, end) < 0 for end in range(HEAD_CHARACTERS, len(text), HEAD_CHARACTERS)
    ):
        detail = f"A line has over {HEAD_CHARACTERS:,} characters. Put each row on a line of its own."
        raise RequestError("bad_table", detail, pointer)
    text = _NO_CELLS.sub("", f"\n{text}\n")[1:]
    text = _LEADING_COMMENTS.sub("", text, count=1)
    head = list(itertools.islice(io.StringIO(text[:HEAD_CHARACTERS]), HEAD_LINES))
    header = find_header(head, wanted)
    if not header:
        raise RequestError("no_header", _why_no_header(head), pointer)
    check_width(header.headings, pointer)
    body = "\n" + text[sum(map(len, head[: header.lines])) :]
    without_comments, comments = _COMMENT.subn("", body)
    # Where every row starts with #, that is part of a label.
    body = (without_comments if comments < body.count("\n") - 1 else body)[1:]
    enforce("max_working_size", body.count("\n") * len(header.headings), pointer, "Send fewer columns.")
    try:
        table = _read_rows(body, header, pointer)
    except csv.Error:
        detail = f"A cell has over {csv.field_size_limit():,} characters. Look for a quote that is never closed."
        raise RequestError("bad_table", detail, pointer) from None
    _refuse_summary(table, pointer)
    return table


def check_width(headings: list[str], pointer: str) -> None:
    if not 0 < len(headings) <= MAX_COLUMNS:
        raise RequestError("bad_table", f"A table has 1 to {MAX_COLUMNS:,} columns, not {len(headings):,}.", pointer)


def _why_no_header(head: list[str]) -> str:
    if not head:
        return "The table is empty. Send a header of column names, and a line for each row."
    quoted = repr(shorten(head[0].strip(), 40))
    if len(head) == 1:
        return f"The table is the one line {quoted}. Send a header and rows; with curl, put @ before a file's name."
    return f"The table, which starts {quoted}, has no header over rows of numbers. Add a line of names, such as t,y."


def _read_rows(body: str, header: Header, pointer: str) -> SplitText:
    width, count = len(header.headings), 0
    reader = split(io.StringIO(body), header.delimiter)
    pieces: list[list[str]] = [[] for _ in range(width)]
    while block := list(itertools.islice(reader, min(ROWS_PER_BLOCK, CELLS_PER_BLOCK // width))):
        budget.check()
        if set(map(len, block)) != {width}:
            block = [_to_width(cells, count + index, header, pointer) for index, cells in enumerate(block)]
        for piece, cells in zip(pieces, zip(*block, strict=True), strict=True):
            joined = "\n".join(cells)
            if joined.count("\n") >= len(cells):
                joined = "\n".join(_one_line(cell, count + index, header, pointer) for index, cell in enumerate(cells))
            piece.append(joined)
        count += len(block)
    if not count:
        raise RequestError("bad_table", "The table has a header but no rows. Add a line for each row.", pointer)
    return SplitText(header, ["\n".join(piece) for piece in pieces], count)


def _to_width(cells: list[str], row: int, header: Header, pointer: str) -> list[str]:
    """Empty cells may be missing from the end of a row, or follow it. Spaces cannot show which cell is missing."""
    width, spaced = len(header.headings), header.delimiter.startswith(" ")
    if "".join(cells[width:]).strip() or (spaced and len(cells) < width):
        remedy = "Write NA in an empty cell" if len(cells) < width else "Quote a cell that holds the separator"
        line = shorten(header.delimiter.join(cells[:30]), 40)
        detail = f"Row {row} (counting from 0), {line!r}, has {len(cells)} cells, but the header has {width}. {remedy}."
        raise RequestError("bad_table", detail, pointer)
    return cells[:width] + [""] * (width - len(cells))


def _one_line(cell: str, row: int, header: Header, pointer: str) -> str:
    """A quoted cell may hold line breaks, but a stray quote swallows whole rows."""
    first, *others = cell.split("\n")
    separators = max(1, len(header.headings) - 1)
    if any(line.count(header.delimiter) >= separators and re.search(r"\d", line) for line in others):
        detail = f"A quote in row {row} (counting from 0) runs on into the next rows. Close it, or remove it."
        raise RequestError("bad_table", detail, pointer)
    return " ".join([first, *others])


def _refuse_summary(table: SplitText, pointer: str) -> None:
    """A row of totals would pass for data if its label stands in a column that is not used."""
    tails = [column.rsplit("\n", SUMMARY_ROWS)[-SUMMARY_ROWS:] for column in table.columns]
    for row, cells in enumerate(zip(*tails, strict=True), table.rows - len(tails[0])):
        for column, cell in zip(table.columns, cells, strict=True):
            if _SUMMARY.fullmatch(cell.strip(" :")) and f"\n{column}\n".count(f"\n{cell}\n") == 1 and row:
                detail = f"Row {row} (counting from 0), {cell.strip()!r}, sums up the others. Remove it."
                raise RequestError("bad_table", detail, pointer)
            if cell.strip():
                break
