"""Which names in a formula are its variables, and how a point in a short form fills them."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from service.arrays import Shape
from service.errors import RequestError, shorten
from service.formula.functions import FUNCTIONS
from service.formula.lexer import NESTING, Token, last_statement
from service.formula.remedies import for_products
from service.formula.texts import Text

CONSTANTS = {"pi": math.pi, "π": math.pi, "PI": math.pi, "Pi": math.pi, "e": math.e}
# Words of programming languages, which are refused with a remedy unless the request gives them a value.
FOREIGN_WORDS = frozenset(["if", "else", "and", "or", "not", "for", "in", "mod"])
KEYWORDS = FOREIGN_WORDS | {"None", "True", "False", "true", "false", "TRUE", "FALSE"}
_RESERVED = KEYWORDS | CONSTANTS.keys()
# Functions whose names are as common for variables.
_ALSO_VARIABLES = {
    *("beta", "gamma", "psi", "i0", "i1", "iv", "j0", "j1", "jv"),
    *("len", "length", "diff", "average", "product", "array", "degrees", "radians", "pmax", "pmin"),
}
# Before a bracket, these are factors; any other unknown name there is taken for a function.
_COORDINATE = re.compile(r"[xyz]|x_?[0-9]+")
# So are these in a model, where no point names the variables. Names such as f, H and sigma may be functions.
_COEFFICIENT = re.compile(r"[abckmrxyzA](?:[0-9]+|_\w+)?|[DNV]_?[0e]|alpha|lambda|omega|[αλω]")
_AFTER_BARE_CALL = frozenset(["name", "library", "number", "superscript", "^", "[", "{"])
_NUMBERED = re.compile(r"(x_?)(0|[1-9][0-9]{0,6})")


@dataclass(frozen=True)
class Outline:
    read: list[str]  # every name that is read and not defined, in order of appearance
    free: list[str]  # those that are neither data nor a constant
    parameters: list[str]  # those that f(x, y) = lists, without the data
    observed: list[str]  # those on the left side of a model
    defined: set[str]  # by the first text
    unread: Sequence[str] = ()  # names in the data


def is_function(name: str) -> bool:
    """Whether the name suggests a function even without a round bracket after it."""
    return name.lower() in FUNCTIONS and name.lower() not in _ALSO_VARIABLES


_GLUED_CALL = re.compile(rf"({'|'.join(filter(is_function, FUNCTIONS.keys() - KEYWORDS))})([0-9]*[xyzθ])")


def header_length(tokens: list[Token], start: int) -> int:
    """How many tokens `f(x, y) =` takes up at `start`; 0 if there is none."""
    if tokens[start].kind != "name" or tokens[start + 1].kind != "(":
        return 0
    at = start + 2
    while tokens[at].kind == "name" and tokens[at + 1].kind == ",":
        at += 2
    if tokens[at].kind == "name" and tokens[at + 1].kind == ")" and tokens[at + 2].kind == "=":
        return at + 3 - start
    return 0


def observed_header_length(tokens: list[Token], start: int) -> int:
    """The same for the `y(t) =` of a model, where `log(y) =` is a call."""
    return 0 if is_function(tokens[start].text) else header_length(tokens, start)


def outline(texts: Sequence[tuple[Text, list[Token]]], data: Collection[str]) -> Outline:
    """The names of texts that are parsed together."""
    first, *others = [_outline(text, tokens) for text, tokens in texts]
    read = dict.fromkeys(first.read)
    for other in others:
        read.update(dict.fromkeys(name for name in other.read if name not in first.defined))
    parameters = [name for name in first.parameters if name not in data]
    free = [name for name in read if name not in data and (name in parameters or name not in _RESERVED)]
    return Outline(
        list(read), free, parameters, first.observed, first.defined, [name for name in data if name not in read]
    )


def _outline(text: Text, tokens: list[Token]) -> Outline:
    used: dict[str, None] = {}
    defined: set[str] = set()
    parameters: list[str] = []
    observed: list[str] = []
    last = last_statement(tokens) if text.kind in ("relation", "model") else len(tokens)
    equals = next((at for at in range(last, len(tokens)) if tokens[at].kind in ("=", "~", "==")), 0)
    factor = _COEFFICIENT if text.kind == "model" else _COORDINATE
    previous, depth = ";", 0
    for at, token in enumerate(tokens):
        if token.kind == "name":
            following = tokens[at + 1].kind
            if at < last and previous == ";" and (length := header_length(tokens, at)):
                parameters = list(dict.fromkeys(name.text for name in tokens[at + 2 : at + length - 2 : 2]))
            elif following == "=" and (depth or (at < last and previous in (";", "="))):
                defined.update([] if depth else [token.text])
            elif at == last and text.kind == "model" and observed_header_length(tokens, at):
                used[token.text] = None
                observed, equals = [token.text], 0
            elif (
                (following != "(" or factor.fullmatch(token.text)) and previous != "." and not _is_bare_call(tokens, at)
            ):
                used[token.text] = None
                if text.kind == "model" and last <= at < equals:
                    observed.append(token.text)
        previous = token.kind
        depth += NESTING.get(previous, 0)
    return Outline(
        [name for name in used if name in parameters or name not in defined], [], parameters, observed, defined
    )


def _is_bare_call(tokens: list[Token], at: int) -> bool:
    """As in `sin x`, `sin^2(x)` or `Sin[x]`; but `sec[0]` is an element."""
    if tokens[at + 1].kind not in _AFTER_BARE_CALL or not is_function(tokens[at].text):
        return False
    return [token.kind for token in tokens[at + 1 : at + 4]] != ["[", "number", "]"]


def short_form_names(found: Outline, shape: Shape, pointer: str) -> list[str] | None:
    """The names that a number or list fills: one for all of it, or one for each number. None if there is none."""
    names = found.parameters if set(found.free) <= set(found.parameters) else found.free
    for name in found.free if names is found.free else ():
        if glued := _GLUED_CALL.fullmatch(name.lower()):
            name = shorten(name)
            detail = f"{name} reads as a variable. Write {glued[1]}(...) for the function, or name {name} in the point."
            raise RequestError("ambiguous", detail)
    # In ax^2, with a in the data and nowhere else, the variable is hardly ax.
    if (
        len(names) == 1
        and any(name in names[0] for name in found.unread)
        and (hint := for_products(names, [*found.unread, *found.read]))
    ):
        raise RequestError("ambiguous", f"{hint.strip()} For a variable of that name, send the point as an object.")
    if len(names) <= 1:
        return names or None
    if len(shape) == 1:
        filled = names if names is found.parameters else _conventional_names(names, shape[0])
        if len(filled) == shape[0]:
            return filled
    if not shape and len(found.free) == 1:
        return found.free
    example = ", ".join(f'"{shorten(name, 20)}": ...' for name in names[:8]) + (", ..." if len(names) > 8 else "")
    given = "one number cannot fill them"
    if shape:
        given = f"a list of {shape[0]} " + (
            "does not say which is which" if shape[0] == len(names) else "does not match them"
        )
    raise RequestError(
        "ambiguous_point",
        f"The formula has {len(names)} variables, and {given}. Send an object, {{{example}}}, "
        f"and put names that are held constant in data.{for_products(names, [*found.unread, *found.read])}",
        pointer,
    )


def _conventional_names(names: list[str], length: int) -> list[str]:
    """x, y, z or x0, x1, ..., if the formula's names allow only one reading of a list of this length."""
    if set(names) <= set("xyz"):
        return list("xyz" if "z" in names else "xy")
    matches = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if len(matches) < len(names) or len({match[1] for match in matches}) > 1:
        return []
    numbers = [int(match[2]) for match in matches]
    first = min(*numbers, 1)
    if max(numbers) != first + length - 1:
        return []
    return [f"{matches[0][1]}{number}" for number in range(first, first + length)]
