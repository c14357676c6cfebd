"""The history of a descent as CSV (RFC 4180), in which no cell can be taken for a spreadsheet formula."""

import csv
import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import orjson

from service.arrays import Array
from service.endpoints.descent_result import DescentResult, with_history
from service.endpoints.requests import DescentRequest
from service.endpoints.setups import first_start
from service.limits import NUMBERS_PER_NAME, enforce

_OWN_COLUMNS = frozenset(["run", "step", "value", "gradient_norm"])


def as_csv(endpoint: Callable[[Any], AbstractContextManager[Any]], request: DescentRequest) -> bytes:
    start, _ = first_start(request)
    size = sum(part.size for part in start.values()) if isinstance(start, dict) else start.size
    enforce("max_answer_size", NUMBERS_PER_NAME * size, "/init_x", "There are too many columns; ask for JSON.")
    with endpoint(with_history(request)) as result:
        return _history_table(result)


def _history_table(result: DescentResult) -> bytes:
    request, labels = result.request, result.layout.labels()
    tables = []
    for index, run in enumerate(result.runs):
        history = run.known_steps()
        columns = [history.step, history.x, history.value, history.gradient_norm]
        tables.append(np.column_stack([np.full(len(history.step), index), *columns] if request.runs else columns))
    names = ["run"] * bool(request.runs) + ["step", *map(_column_name, labels), "value", "gradient_norm"]
    return _header(names) + _rows(np.vstack(tables))


def _column_name(label: str) -> str:
    """A formula in a cell starts with a sign or a space, so a name that starts with a letter is safe."""
    return label if (label[0].isalpha() or label[0] == "_") and label not in _OWN_COLUMNS else f"x.{label}"


def _header(names: list[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line).writerow(names)
    text = line.getvalue()
    # Excel reads UTF-8 only after a byte order mark, which other readers would rather not meet.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _rows(table: Array) -> bytes:
    """JSON has the shortest digits that read back exactly, and orjson writes them far faster than `csv`."""
    text = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2] + b"],["
    return text.replace(b".0]", b"]").replace(b".0,", b",").replace(b"null", b"").replace(b"],[", b"\r\n")
