"""Join a request's formula, data and point into an objective."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from service import budget
from service.arrays import Array, Shape
from service.endpoints.fields import Point
from service.endpoints.requests import FormulaRequest
from service.errors import RequestError, pointer_to, shorten
from service.formula import names, structure
from service.formula.cursor import Inputs
from service.formula.functions import LIST
from service.formula.graph import Graph, Node, describe_shape, walk
from service.formula.layout import Form, Layout
from service.formula.lexer import Token, plain_name
from service.formula.operations import OPERATIONS
from service.formula.printing import to_text
from service.formula.remedies import for_products
from service.formula.statements import parse
from service.formula.texts import Output, Text
from service.formula.tidy import tidy
from service.formula.tokens import tokenize_all
from service.kernels.central import CentralObjective
from service.kernels.compiled import Cache, Compiled
from service.kernels.evaluator import Evaluator
from service.kernels.objective import Objective
from service.limits import enforce
from service.settings import SETTINGS

CACHE = Cache(SETTINGS.cache_bytes)

Shapes = tuple[tuple[str, Shape], ...]


def _shapes(values: Mapping[str, Array]) -> Shapes:
    return tuple([(name, value.shape) for name, value in values.items()])


@contextmanager
def bind(request: FormulaRequest, point: Point, pointer: str, sign: int = 1) -> Iterator[Objective]:
    """The request's function of points shaped like `point`, which stands at `pointer`. Use it within the block."""
    if request.time_limit:
        enforce("max_seconds", request.time_limit, "/time_limit")
        budget.shorten_to(request.time_limit)
    with bind_texts(request.texts(), request.data, point, pointer) as evaluator:
        yield objective_of(request, evaluator, sign)


def objective_of(request: FormulaRequest, evaluator: Evaluator, sign: int) -> Objective:
    objective = Objective(evaluator, sign)
    return objective if request.method == "exact" else CentralObjective(objective, request.h)


@contextmanager
def bind_texts(texts: Sequence[Text], data: Mapping[str, Array], point: Point, pointer: str) -> Iterator[Evaluator]:
    """An evaluator of all the texts, whose nodes are in its `compiled.outputs`. Use it within the block."""
    arrays = list(data.values())
    given = [*arrays, *point.values()] if isinstance(point, dict) else [*arrays, point]
    enforce("max_values", sum([array.size for array in given]), "/data" if data else pointer)
    enforce("max_operations", len(given), "/data" if data else pointer, "Send many numbers as one list.")
    key = (tuple(texts), _shapes(point) if isinstance(point, dict) else point.shape, _shapes(data))
    with CACHE.borrow(key, lambda: _compile(texts, data, point, pointer)) as compiled:
        yield Evaluator(compiled, arrays)


def _compile(texts: Sequence[Text], arrays: Mapping[str, Array], point: Point, pointer: str) -> Compiled:
    # A descent with no time at all still answers, from its start.
    with budget.overtime():
        length = sum([len(text.source) for text in texts])
        enforce("max_formula_length", length, texts[-1].pointer, "Move long lists of numbers into data.")
        budget.expect(length * 2e-6)
        data = _by_plain_name(arrays, "/data")
        tokenized = tokenize_all(texts, {*data, *map(plain_name, point if isinstance(point, dict) else ())})
        layout, readable = _lay_out(tokenized, point, data, pointer)
        variable_names = _by_plain_name(layout.names, pointer)
        for name in variable_names.keys() & data.keys():
            detail = f"{shorten(name)} is in both the point and data. Keep it in data only if it is held constant."
            raise RequestError("duplicate_name", detail, pointer_to("/data", data[name]))
        graph = Graph(OPERATIONS)
        try:
            variables = [graph.input(name, shape) for name, shape in zip(variable_names, layout.shapes, strict=True)]
            constants = [graph.input(name, arrays[given].shape) for name, given in data.items()]
            inputs = Inputs(
                graph, {node.param: node for node in variables if readable}, dict(zip(data, constants, strict=True))
            )
            outputs = parse(tokenized, inputs)
            root = _root(texts[0], outputs[texts[0].pointer], inputs, layout)
        except Exception:
            # The cache never sees this graph, so it cannot free it.
            graph.clear()
            raise
    return Compiled(texts[0].source, root, variables, constants, layout, inputs.spans, outputs)


def _root(text: Text, output: Output, inputs: Inputs, layout: Layout) -> Node:
    """The one number that the first text stands for."""
    value = output.value
    if text.kind == "relation":
        return value.graph.constant(0)
    if text.kind == "model":
        return structure.total(output.sides[0].call("sub", value) ** 2)
    if text.kind != "expression" and value.size > 1:
        detail = f"The formula gives {describe_shape(value.shape)}, not one number. {_for_many(value, layout)}"
        raise RequestError("not_a_number", detail, text.pointer, inputs.spans.get(value, (text, 0))[1])
    return structure.total(value)


def _for_many(value: Node, layout: Layout) -> str:
    """The remedy for a function that gives an array, by its likeliest cause."""
    if value.graph.spellings.get(value, ("",))[0] == LIST:
        return "Send a list of formulas to /jacobian, or add it up with sum(...)."
    # With no other array in it, the formula may well be meant for one number.
    arrays = {node.param for node in walk([value]) if node.op == "input" and node.shape}
    if len(arrays) == 1 and (name := arrays.pop()) in layout.names and value.shape in layout.shapes:
        hint = for_products([name], ()) or f" If {shorten(name)} is meant as an array, add the result up with sum(...)."
        return f"The point gives {shorten(name)} {value.size} numbers, where the formula may need one.{hint}"
    return "Wrap it in sum(...) or mean(...)."


def _by_plain_name(given: Iterable[str], pointer: str) -> dict[str, str]:
    plain: dict[str, str] = {}
    for name in given:
        # An answer repeats a name for every run, point and label.
        enforce("max_name_bytes", len(name.encode()), pointer, "Shorten it.")
        spelling = plain_name(name)
        if not spelling.isidentifier():
            detail = f"{shorten(name)!r} cannot be a name in a formula. Use letters, digits and _, a letter first."
            raise RequestError("bad_name", detail, pointer_to(pointer, name))
        if plain.setdefault(spelling, name) != name:
            detail = f"{shorten(name)} and {shorten(plain[spelling])} read as one name in a formula. Rename one."
            raise RequestError("duplicate_name", detail, pointer_to(pointer, name))
    return plain


def _lay_out(
    texts: Sequence[tuple[Text, list[Token]]], point: Point, data: Mapping[str, str], pointer: str
) -> tuple[Layout, bool]:
    """The point's layout, and whether the formula can refer to it."""
    if isinstance(point, dict):
        return Layout(list(point), [value.shape for value in point.values()], "object"), True
    outline = names.outline(texts, data)
    try:
        filled = names.short_form_names(outline, point.shape, pointer)
    except RequestError:
        _refuse_bad_syntax(texts, [*outline.free, *data])
        raise
    if not filled:
        held = [name for name in outline.read if name in data]
        if held and ("x" in held or point.shape or pointer.endswith("init_x")):
            detail = f"data holds every name in the formula. Take out the one to vary, such as {shorten(held[0])}."
            raise RequestError("duplicate_name", detail, "/data")
        spare = next(name for count in range(len(data) + 1) if (name := "x" + "_" * count) not in data)
        return Layout([spare], [point.shape], "whole"), False
    form: Form = "whole" if len(filled) == 1 else "list"
    return Layout(filled, [point.shape] if form == "whole" else [()] * len(filled), form), True


def _refuse_bad_syntax(texts: Sequence[tuple[Text, list[Token]]], known: list[str]) -> None:
    """A mistake in the formula is worth more to its author than the mismatch with the point that follows from it."""
    graph = Graph(OPERATIONS)
    try:
        parse(texts, Inputs(graph, {}, {name: graph.input(name) for name in known}))
    except RequestError as error:
        # Shapes are not known here, so other faults may be false.
        if error.code in ("syntax", "unknown_function", "comparison"):
            raise
    finally:
        graph.clear()


def flatten(layout: Layout, point: Point, pointer: str) -> Array:
    """A point as one vector. It must have the form of the point that the layout was made from."""
    if not isinstance(point, dict):
        if layout.form != "object" and point.shape == (layout.shapes[0] if layout.form == "whole" else (layout.size,)):
            return point.ravel()
    elif layout.form == "object" and len(point) == len(layout.names):
        parts: list[Any] = [point.get(name) for name in layout.names]
        if [getattr(part, "shape", None) for part in parts] == layout.shapes:
            return np.concatenate(parts, axis=None)
    raise RequestError("shape", "Every point of a request must have the same names and lengths as the first.", pointer)


def undefined_at(objective: Objective, x: Array, pointer: str) -> RequestError:
    with budget.overtime():
        fault = objective.fault(x)
    detail = f"At this point, {fault.description}. Choose another in {pointer[1:]}."
    return RequestError("overflow" if fault.overflow else "undefined", detail, fault.pointer, fault.position)


def gradient_formulas(objective: Objective) -> dict[str, Any]:
    compiled = objective.compiled
    (gradient,) = print_gradients([Objective(objective.evaluator).plain.gradient_nodes()], compiled.layout)
    return {"function": to_text(compiled.root), "gradient": gradient}


def print_gradients(gradients: Iterable[Sequence[Node]], layout: Layout) -> Iterator[Any]:
    """Each as texts in the point's form."""
    length = 0
    for gradient in gradients:
        texts = []
        for node in gradient:
            texts.append(to_text(tidy(node)))
            length += len(texts[-1])
            enforce("max_answer_size", length, "/include", "The formulas are too long; leave them out.")
        yield layout.each(texts)
