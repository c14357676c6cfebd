"""Read a request's texts into one graph: in each, definitions and then a result, a relation or a model."""

from collections import ChainMap
from collections.abc import Sequence
from typing import NoReturn

from service.errors import RequestError, shorten
from service.formula.cursor import Inputs
from service.formula.functions import is_condition
from service.formula.lexer import Token, last_statement
from service.formula.names import header_length, is_function, observed_header_length
from service.formula.orientation import refuse_row_against_column
from service.formula.parser import Parser
from service.formula.remedies import TO_STATE_AN_EQUATION
from service.formula.stable import elementwise
from service.formula.texts import Output, Text

_RELATIONS = {"<=": "<=", "<": "<=", ">=": ">=", ">": ">=", "==": "==", "=": "=="}


def parse(texts: Sequence[tuple[Text, list[Token]]], inputs: Inputs) -> dict[str, Output]:
    """Each text's output, by its pointer. The first text's definitions serve them all."""
    outputs: dict[str, Output] = {}
    shared = inputs.variables | inputs.data
    for text, tokens in texts:
        try:
            outputs[text.pointer] = _statements(
                Parser(text, tokens, inputs, ChainMap({}, shared) if outputs else shared)
            )
        except RequestError as error:
            text.claim(error)
            raise
    refuse_row_against_column(inputs)
    return outputs


def _statements(parser: Parser) -> Output:
    if parser.token.kind == "end":
        parser.fail("The formula is empty. Send one such as x**2.", parser.token)
    kind = parser.text.kind
    last = last_statement(parser.tokens) if kind in ("relation", "model") else None
    headed, name = False, None
    while parser.at != last:
        first = parser.token
        headed |= _header(parser)
        previous, name = name, _defined_name(parser)
        parser.used.clear()
        value = parser.expression()
        if previous and previous not in parser.used and first.kind in ("+", "-"):
            detail = "This part leaves out the one before it. To carry a line on, end it with its operator."
            parser.fail(detail, first, "ambiguous")
        if name:
            parser.scope[name] = value
        if parser.token.kind == "end":
            if kind == "objective" and is_condition(value):
                detail = f"The function is a comparison, which is only ever 0 or 1. {TO_STATE_AN_EQUATION}"
                parser.fail(detail, first, "comparison")
            return Output((value,))
        if not parser.accept(";"):
            parser.unexpected("an operator")
        if not name:
            _refuse_unused(parser, first, headed)
    return _relation(parser) if kind == "relation" else _model(parser)


def _header(parser: Parser) -> bool:
    first = parser.token
    length = header_length(parser.tokens, parser.at)
    if length and parser.text.kind == "objective" and is_function(first.text):
        detail = f"This reads as an equation, since {first.text} is a function. {TO_STATE_AN_EQUATION}"
        parser.fail(f"{detail} To name the function, write f(x) = ...", first, "comparison")
    parser.advance(length)
    return length > 0


def _defined_name(parser: Parser) -> str | None:
    token = parser.token
    if token.kind != "name" or parser.tokens[parser.at + 1].kind != "=":
        return None
    if token.text in parser.inputs.variables or token.text in parser.inputs.data:
        detail = f"{shorten(token.text)} is given in the request, so it cannot be defined too. Rename one."
        parser.fail(f"{detail} {TO_STATE_AN_EQUATION}" if parser.text.kind == "objective" else detail, token)
    return parser.advance(2).text


def _refuse_unused(parser: Parser, first: Token, headed: bool) -> NoReturn:
    if headed:
        parser.fail("Only the result can be written as f(x) = ...; name other parts as u = ...", first)
    parser.fail(
        "This part is never used: only the last gives the result. Name it, as in u = ...; "
        "to carry a line on, end it with its operator.",
        first,
    )


def _relation(parser: Parser) -> Output:
    first = parser.token
    sides, operators = [parser.sum()], []
    while parser.token.kind in _RELATIONS:
        symbol = parser.advance()
        sides.append(parser.sum())
        operators.append(_RELATIONS[symbol.kind])
        parser.build(first, symbol, elementwise, "sub", *sides[-2:])
    if parser.token.kind == "!=":
        parser.fail("A constraint cannot use !=. Choose one side, with <= or >=.", parser.token)
    if parser.token.kind == ",":
        parser.fail("Found ','. Send each constraint as a text of its own; decimals are written as 1.5.", parser.token)
    if parser.token.kind != "end":
        parser.unexpected("an operator")
    if not operators:
        parser.fail("A constraint compares two sides with <=, >= or =, as in x + y <= 3.", first)
    return Output(tuple(sides), tuple(operators))


def _model(parser: Parser) -> Output:
    first = parser.token
    if length := observed_header_length(parser.tokens, parser.at):
        observed = parser.lookup(first) or parser.refuse_unknown(first)
        parser.advance(length - 1)
    else:
        observed = parser.sum()
    if parser.token.kind == "end":
        parser.fail("A model ends in observed = prediction, as in y = a*x + b.", first)
    if parser.token.kind not in ("=", "~", "=="):
        parser.unexpected("=")
    symbol = parser.advance()
    prediction = parser.expression()
    if parser.token.kind != "end":
        parser.unexpected("an operator")
    parser.build(first, symbol, elementwise, "sub", observed, prediction)
    return Output((observed, prediction), ("==",))
