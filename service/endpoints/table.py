"""POST /table: the columns that /fit would find, so that a model can be written in their names."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import Field

from service import budget
from service.endpoints import fit_request
from service.endpoints.answers import Answer, Closed, Note
from service.endpoints.fields import Strict
from service.errors import RequestError
from service.fitting.tables import Table, read_table

FIRST_ROWS = 5
# Like a fit, a table is not tried on the event loop.
LEAST_SECONDS = 0.01


class TableRequest(Strict):
    data: fit_request.Table = Field(description="As on /fit: columns by name, a list of records, or text")


class TableColumn(Closed):
    name: str = Field(description="As a model writes it")
    heading: str = Field(description="As the table has it")
    kind: Literal["numbers", "dates", "constant", "matrix", "text"]
    rows: int | None = Field(None, description="Of numbers, dates or a matrix, with the gaps")
    gaps: int | None = None
    first: list[float | None] | None = Field(None, description=f"Up to {FIRST_ROWS} numbers; dates count in days")
    detail: str | None = Field(None, description="Of text: why a model cannot read it. It may still serve for `by`")


class TableAnswer(Closed):
    columns: list[TableColumn]
    notes: list[Note]


@dataclass
class TableResult:
    columns: list[Answer]
    notes: list[Answer]

    def as_json(self) -> Answer:
        return {"columns": self.columns, "notes": self.notes}


@contextmanager
def table(request: TableRequest) -> Iterator[TableResult]:
    budget.expect(LEAST_SECONDS)
    found = read_table(request.data)
    yield TableResult([_column(found, name) for name in found.names], found.notes)


def _column(found: Table, name: str) -> Answer:
    column = {"name": name, "heading": name}
    try:
        column["heading"] = found.heading(name)
        numbers = found.numbers(name)
    except RequestError as error:
        if error.code == "limit_exceeded":
            raise
        return column | {"kind": "text", "detail": error.detail}
    first = numbers.ravel()[:FIRST_ROWS].tolist()
    if not numbers.shape:
        return column | {"kind": "constant", "first": first}
    kind = "matrix" if numbers.ndim > 1 else "dates" if name in found.origins else "numbers"
    gaps = int(np.isnan(numbers.reshape(len(numbers), -1)).any(axis=1).sum())
    return column | {"kind": kind, "rows": len(numbers), "gaps": gaps, "first": first}
