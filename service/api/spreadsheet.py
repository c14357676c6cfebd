"""Results as CSV (RFC 4180), in which no cell can be taken for a spreadsheet formula."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import orjson

from service.arrays import Array
from service.endpoints.descent_result import DescentResult, with_history
from service.endpoints.fit_request import FitRequest
from service.endpoints.fit_result import FitResult
from service.endpoints.requests import DescentRequest
from service.endpoints.setups import first_start
from service.limits import NUMBERS_PER_NAME, enforce

_FIT_COLUMNS = ["group", "parameter", "value", "standard_error", "low", "high", "status"]
# Where a formula could begin. Some regions' spreadsheets also split a line at semicolons.
_FORMULA_START = re.compile(r"""(^|[;\t\r\n])(?=[ "]*[-+=@＝＋－＠])""")


def history_csv(endpoint: Callable[[Any], AbstractContextManager[Any]], request: DescentRequest) -> bytes:
    start, _ = first_start(request)
    size = sum(part.size for part in start.values()) if isinstance(start, dict) else start.size
    enforce("max_answer_size", NUMBERS_PER_NAME * size, "/init_x", "There are too many columns; ask for JSON.")
    with endpoint(with_history(request)) as result:
        return _history_table(result)


def _history_table(result: DescentResult) -> bytes:
    scheduled = any(run.rates is not None for run in result.runs)
    tables = []
    for index, run in enumerate(result.runs):
        history = run.known_steps()
        before = {"run": np.full(len(history.step), index)} if result.request.runs else {}
        before["step"] = history.step
        after = {"value": history.value, "gradient_norm": history.gradient_norm}
        if result.constraints:
            after["violation"] = np.full(len(history.step), np.nan) if run.violation is None else run.violation
        if scheduled:
            after["lr"] = np.full(len(history.step), run.lr, float) if run.rates is None else run.rates
        after |= {_as_text(f"track.{name}"): values for name, values in (run.track or {}).items()}
        tables.append(np.column_stack([*before.values(), history.x, *after.values()]))
    taken = {"run", *before, *after}
    # A formula in a cell starts with a sign or a space, so a name that starts with a letter is safe.
    variables = [
        label if (label[0].isalpha() or label[0] == "_") and label not in taken else f"x.{label}"
        for label in result.layout.labels()
    ]
    return _text_rows([[*before, *variables, *after]]) + _number_rows(np.vstack(tables))


def _as_text(text: str) -> str:
    return _FORMULA_START.sub(r"\1'", text)


def parameters_csv(endpoint: Callable[[Any], AbstractContextManager[Any]], request: FitRequest) -> bytes:
    with endpoint(request) as result:
        return _text_rows([_FIT_COLUMNS, *_parameter_rows(result)])


def _parameter_rows(result: FitResult) -> Iterator[list[object]]:
    names, fitted = result.labels, {group.label: group for group in result.groups}
    for label in result.data.labels or fitted:
        cell = _as_text(label) if isinstance(label, str) else label
        # A group with no complete row was never fitted.
        status, table = "undefined", np.full((len(names), 4), np.nan)
        if group := fitted.get(label):
            status, table = group.status, np.column_stack([group.values, group.errors, group.intervals])
        for name, numbers in zip(names, table.tolist(), strict=True):
            yield [cell, name, *(number if math.isfinite(number) else None for number in numbers), status]


def _text_rows(rows: Sequence[Sequence[object]]) -> bytes:
    file = io.StringIO()
    csv.writer(file).writerows(rows)
    text = file.getvalue()
    # Excel reads UTF-8 only after a byte order mark, which other readers would rather not meet.
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _number_rows(table: Array) -> bytes:
    """JSON has the shortest digits that read back exactly, and orjson writes them far faster than `csv`."""
    text = orjson.dumps(np.ascontiguousarray(table), option=orjson.OPT_SERIALIZE_NUMPY)[2:-2] + b"],["
    return text.replace(b".0]", b"]").replace(b".0,", b",").replace(b"null", b"").replace(b"],[", b"\r\n")
