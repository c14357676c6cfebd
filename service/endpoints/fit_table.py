"""Match the names in a model to the columns of its table, and tell its parameters from misspelt columns."""

import difflib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from service.arrays import Array
from service.endpoints.fit_request import FitRequest
from service.errors import RequestError, pointer_to, shorten
from service.fitting.headers import column_name
from service.fitting.tables import Label, Table, read_table
from service.formula import names
from service.formula.lexer import Token
from service.formula.texts import Text
from service.formula.tokens import plain_name, tokenize_all
from service.limits import enforce

# Shorter names, such as `rate` and `date`, are often alike by chance.
MIN_MISSPELT_LENGTH, MISSPELT_LIKENESS = 4, 0.8
# Comparing every parameter with every column would take too long past this many pairs.
MAX_COMPARISONS = 20_000

_EULER = "e was read as the constant 2.718. For a parameter, rename it or give it a start."


@dataclass
class Data:
    table: Table
    sources: dict[str, str]  # for each name that the formulas read, its name in the table
    constants: dict[str, Array]
    columns: dict[str, Array]
    parameters: list[str]
    complete: Array  # which rows have no gap
    groups: Array  # each row's place in `labels`, or -1
    labels: list[Label]  # none without `by`
    counts_rows: bool  # by len(x), which leaves only a constant in the graph


def listed(given: Iterable[str], most: int = 12) -> str:
    every = list(given)
    more = f" and {len(every) - most:,} more" if every[most:] else ""
    return ", ".join([shorten(str(name), 30) for name in every[:most]]) + more


def read_data(request: FitRequest, texts: list[Text]) -> Data:
    """`texts` has the model first."""
    enforce("max_formula_length", sum([len(text.source) for text in texts]), texts[-1].pointer)
    named = {plain_name(name) for name in [*request.start, *request.bounds, *request.shared]}
    words = {plain_name(word) for text in texts for word in re.findall(r"\w+", text.source)}
    wanted = names.outline(tokenize_all(texts, words), ()).read
    table = read_table(request.data, "/data", [*wanted, *([column_name(request.by)] if request.by else [])])
    # In LaTeX, kt is a product unless it is the name of a column.
    tokenized = tokenize_all(texts, named | set(table.names))
    every, model = names.outline(tokenized, set(table.names)), names.outline(tokenized[:1], set(table.names))
    # As elsewhere, a name that the request gives wins over a constant.
    claimed = (named & names.CONSTANTS.keys()).difference(table.names)
    model = (
        replace(model, free=[name for name in model.read if name in claimed or name in model.free])
        if claimed
        else model
    )
    if "e" in model.read and "e" not in [*model.free, *table.names] and _has_bare_e(tokenized[0][1]):
        table.notes.append({"code": "constant", "detail": _EULER})
    by = request.by and _group_column(table, request.by)
    unused = [name for name in table.names if name not in every.read and name != by]
    recased = _recase(table, model, [name for name in model.free if name not in named], unused, texts[0])
    sources = {name: recased.get(name, name) for name in every.read if name in recased or name in table.names}
    parameters = [name for name in model.free if name not in recased]
    unused = [name for name in unused if name not in recased.values()]
    _refuse_misspelt([name for name in parameters if name not in named], unused, texts[0].pointer)
    if not parameters:
        detail = f"The formula has no parameter to fit: it reads only data ({listed(sources)})."
        raise RequestError("no_parameter", detail, texts[0].pointer)
    for text, tokens in tokenized[1:]:
        free = names.outline([tokenized[0], (text, tokens)], set(sources)).free
        if unknown := [name for name in free if name not in parameters]:
            detail = f"{listed(unknown)}: no such column or parameter. The table has {listed(table.names)}."
            raise RequestError("unknown_name", detail, text.pointer)
    arrays = {name: table.numbers(source) for name, source in sources.items()}
    columns = {name: array for name, array in arrays.items() if array.shape}
    groups, labels = table.labels(by) if by else (np.zeros(len(next(iter(columns.values()))), int), [])
    check_lengths({by: groups} | columns if by else columns, "/data")
    complete = groups >= 0
    for array in columns.values():
        complete &= ~np.isnan(array.reshape(len(array), -1)).any(axis=1)
    constants = {name: array for name, array in arrays.items() if not array.shape}
    calls = {name.text.lower() for _, tokens in tokenized for name, after in pairwise(tokens) if after.kind == "("}
    counts_rows = not calls.isdisjoint(["len", "length"])
    return Data(table, sources, constants, columns, parameters, complete, groups, labels, counts_rows)


def _has_bare_e(tokens: list[Token]) -> bool:
    """Not the base of a power. That is mostly a fifth coefficient, after a, b, c and d."""
    return any(token.text == "e" and after.kind not in ("^", "superscript") for token, after in pairwise(tokens))


def check_lengths(columns: dict[str, Array], pointer: str) -> None:
    first, *others = columns
    for name in others:
        if len(columns[name]) != len(columns[first]):
            detail = (
                f"Column {shorten(name)} has {len(columns[name]):,} rows, and {shorten(first)} has "
                f"{len(columns[first]):,}. Give them equal lengths, with null for a gap."
            )
            raise RequestError("shape", detail, pointer_to(pointer, name))


def by_case(name: str, candidates: Iterable[str]) -> str | None:
    """The one candidate that is this name but for letter case."""
    alike = [other for other in candidates if other.casefold() == name.casefold()]
    return name if name in alike else alike[0] if len(alike) == 1 else None


def _group_column(table: Table, by: str) -> str:
    if found := by_case(column_name(by), table.names):
        return found
    raise RequestError("unknown_name", f"There is no column {shorten(by)}. The table has {listed(table.names)}.", "/by")


def _recase(table: Table, model: names.Outline, free: list[str], unused: list[str], text: Text) -> dict[str, str]:
    """The names that stand for a column in other letter case, where the model would be incomplete without them."""
    folded = {name.casefold() for name in unused}
    alike = {name: found for name in free if name.casefold() in folded and (found := by_case(name, unused))}
    recased = {name: alike[name] for name in model.observed if name in alike}
    columns = f"The table has {listed(table.names)}."
    if missing := [name for name in model.observed if name in model.free and name not in recased]:
        detail = f"The left side must read only data, and {shorten(missing[0])} is no column. {columns}"
        raise RequestError("unknown_name", detail, text.pointer)
    right = [name for name in model.read if name not in model.observed or len(model.observed) > 1]
    if not any(name in table.names and table.numbers(name).shape for name in right):
        recased = alike
        if not any(name in alike and table.numbers(alike[name]).shape for name in right):
            detail = f"The formula reads no predictor: it would take {listed(model.free)} for parameters. {columns}"
            raise RequestError("no_predictor", detail, text.pointer)
    if len(set(recased.values())) < len(recased):
        detail = f"{listed(recased)} differ from the columns only by letter case. Write them as they are. {columns}"
        raise RequestError("ambiguous", detail, text.pointer)
    if recased:
        pairs = listed([f"{name} as {column}" for name, column in recased.items()])
        table.notes.append({"code": "letter_case", "detail": f"Letter case was ignored, to read {pairs}."})
    return recased


def _refuse_misspelt(parameters: list[str], unused: Collection[str], pointer: str) -> None:
    folded = {name.casefold(): name for name in unused}
    affordable = len(parameters) * len(folded) <= MAX_COMPARISONS
    for name in parameters:
        spelling = name.casefold()
        close = [spelling] if spelling in folded else [c for c in folded if affordable and _is_typo(spelling, c)]
        if close:
            name, column = shorten(name), shorten(folded[close[0]])
            detail = (
                f"{name} would be a parameter, but the table has an unused column {column}. "
                f"Write {column} for the column; for a parameter, rename it or give it a start."
            )
            raise RequestError("ambiguous", detail, pointer)


def _is_typo(name: str, column: str) -> bool:
    """Not `time0` beside `time`, which is how people name a reference value."""
    if min(len(name), len(column)) < MIN_MISSPELT_LENGTH - 1 or max(len(name), len(column)) < MIN_MISSPELT_LENGTH:
        return False
    if name.rstrip("0123456789_") == column.rstrip("0123456789_"):
        return False
    return sorted(name) == sorted(column) or difflib.SequenceMatcher(None, name, column).ratio() >= MISSPELT_LIKENESS
