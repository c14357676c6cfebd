"""Which names in a formula are its variables, and how a point in a short form fills them."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

from service.arrays import Shape
from service.errors import RequestError, shorten
from service.formula.functions import FUNCTIONS
from service.formula.tokens import Token

CONSTANTS = {"pi": math.pi, "π": math.pi, "PI": math.pi, "Pi": math.pi, "e": math.e}
# Words of programming languages, which are refused with a remedy unless the request gives them a value.
FOREIGN_WORDS = frozenset(["if", "else", "and", "or", "not", "for", "in", "mod"])
KEYWORDS = FOREIGN_WORDS | {"None", "True", "False", "true", "false"}
# Before a bracket, these are factors; any other unknown name there is taken for a function.
_COORDINATE = re.compile(r"[xyz]|x_?[0-9]+")
_GLUED_CALL = re.compile(rf"({'|'.join(FUNCTIONS)})([0-9]*[xyzθ])")
_NUMBERED = re.compile(r"(x_?)(0|[1-9][0-9]{0,6})")


@dataclass(frozen=True)
class Outline:
    free: list[str]  # neither defined, nor data, nor a constant; in order of appearance
    parameters: list[str]  # those that f(x, y) = lists, without the data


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


def outline(tokens: list[Token], data: Collection[str]) -> Outline:
    used: dict[str, None] = {}
    defined: set[str] = set()
    parameters: list[str] = []
    previous = ";"
    for at, token in enumerate(tokens):
        if token.kind == "name":
            following = tokens[at + 1].kind
            if previous == ";" and (length := header_length(tokens, at)):
                parameters = list(dict.fromkeys(name.text for name in tokens[at + 2 : at + length - 2 : 2]))
            elif following == "=":
                defined.update([token.text] if previous == ";" else [])
            elif (
                (following != "(" or _COORDINATE.fullmatch(token.text))
                and previous != "."
                and not _is_bare_call(token, following)
            ):
                used[token.text] = None
        previous = token.kind
    free = [
        name
        for name in used
        if name not in data and (name in parameters or not (name in defined or name in CONSTANTS or name in KEYWORDS))
    ]
    return Outline(free, [name for name in parameters if name not in data])


def _is_bare_call(token: Token, following: str) -> bool:
    """As in `sin x` or `sin^2(x)`, which the parser explains."""
    return token.text.lower() in FUNCTIONS and following in ("name", "number", "superscript", "^", "[")


def short_form_names(found: Outline, shape: Shape, pointer: str) -> list[str] | None:
    """The names that a number or list fills: one for all of it, or one for each number. None if there is none."""
    names = found.parameters if set(found.free) <= set(found.parameters) else found.free
    for name in found.free if names is found.free else ():
        if glued := _GLUED_CALL.fullmatch(name.lower()):
            name = shorten(name)
            detail = f"{name} reads as a variable. Write {glued[1]}(...) for the function, or name {name} in the point."
            raise RequestError("ambiguous", detail)
    if len(names) <= 1:
        return names or None
    if len(shape) == 1:
        filled = names if names is found.parameters else _conventional_names(names, shape[0])
        if len(filled) == shape[0]:
            return filled
    if not shape and len(found.free) == 1:
        return found.free
    example = ", ".join(f'"{shorten(name, 20)}": ...' for name in names[:8]) + (", ..." if len(names) > 8 else "")
    given = f"a list of {shape[0]} does not say which is which" if shape else "one number cannot fill them"
    raise RequestError(
        "ambiguous_point",
        f"The formula has {len(names)} variables, and {given}. Send an object, {{{example}}}, "
        "and put names that are held constant in data.",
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
