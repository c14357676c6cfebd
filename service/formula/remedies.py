"""What to tell the author of a formula that has a name or a call wrong."""

import difflib
import re
from collections.abc import Collection, Sequence
from itertools import islice

from service.errors import shorten
from service.formula.functions import FUNCTIONS
from service.formula.lexer import UNREADABLE
from service.formula.texts import Kind

MAX_LISTED_NAMES = 20
TO_STATE_AN_EQUATION = (
    'An equation or a limit goes in the constraints of /descent, as in "constraints": ["x^2 = 2"]; '
    "with no function, they are solved."
)
SPREADSHEET_TRAPS = {
    "LOG": "LOG is base 10 in a spreadsheet, and base e elsewhere. Write log10 or ln.",
    "ATAN2": "ATAN2 takes (x, y) in a spreadsheet, and (y, x) elsewhere. Write atan2(y, x), with no leading =.",
}
AMBIGUOUS_FUNCTIONS = {"sinc": "sinc has two definitions. Write sin(x)/x, or sin(pi*x)/(pi*x)."}
FOR_ARGUMENTS = {
    "norm": " It is the Euclidean length; for others, write sum(abs(v)) or max(abs(v)).",
    "diff": " Write diff(diff(v)) for second differences; for a derivative, use /derivative.",
    "beta": " For a product, write beta*(...).",
    "psi": " Write polygamma(n, x) for its derivatives.",
    "if": " Write if(condition, a, b).",
    "floor": " For a multiple of n, write n*floor(x/n).",
}
FOR_UNEXPECTED = {
    ",": " Numbers are written as 1.5 and 10000, and lists as [a, b].",
    "=": f" Compare with ==. {TO_STATE_AN_EQUATION}",
    "~": " Write 1 - c for not c; a model y ~ ... goes to /fit.",
    "number": " Write * between factors, or ^ for a power.",
}
FOR_FOREIGN = {
    "&": "Multiply conditions: (a > 0)*(b > 0).",
    "%": "Write x - n*floor(x/n) for a remainder, or 0.05 for 5%. A comment starts with #.",
    "/": "Write floor(a/b) for a//b.",
    "!": "Write gamma(n + 1) for a factorial; != means 'not equal'.",
    "?": "Write where(condition, a, b).",
    "'": "Write W.T for a transpose. For a derivative, send the function itself to /derivative.",
    **dict.fromkeys(["°", "circ"], "Angles are in radians; write deg2rad(x)."),
    "$": "Send a column in data, and use its name alone.",
    "∛": "Write cbrt(x).",
    **dict.fromkeys(["±", "∓", "pm", "mp"], "Choose one sign."),
    **dict.fromkeys(["∞", "infty"], "Write a finite number."),
    UNREADABLE: "Write it with ^ or /.",
    **dict.fromkeys(["Σ", "∑", "sum", "∏", "prod"], "Write sum(...) or prod(...) over an array."),
    **dict.fromkeys(["begin", "cases"], "Write where(condition, a, b) for cases, and [a, b] for a vector."),
    **dict.fromkeys(["top", "intercal"], "Write W.T for a transpose, and @ for the matrix product."),
    **dict.fromkeys(["hat", "bar", "tilde", "dot"], "Give the quantity a plain name."),
}
# A near spelling would be the wrong advice for these.
_WRITTEN_OTHERWISE = {
    "sech": "1/cosh(x)",
    "csch": "1/sinh(x)",
    "coth": "1/tanh(x)",
    "tg": "tan(x)",
    "lg": "log10(x) or log2(x)",
    "exp2": "2^x",
    "round": "floor(x + 0.5)",
    "heaviside": "(x > 0)",
    "phi": "normcdf(x) or normpdf(x) for the normal distribution, or * before the bracket for a product",
    "γ": "gamma(x) for the gamma function, or * before the bracket for a product",
    "φ": "normcdf(x) or normpdf(x) for the normal distribution, or * before the bracket for a product",
    "j_0": "j0(x)",
    "j_1": "j1(x)",
    "i_0": "i0(x)",
    "i_1": "i1(x)",
    "acot": "atan(1/x)",
    "trigamma": "polygamma(1, x)",
    "lfactorial": "lgamma(n + 1)",
    "erfcx": "exp(x^2 + log(erfc(x)))",
    "erfcinv": "-norminv(x/2)/sqrt(2)",
    "int": "floor(x)",
    "besselj": "jv(order, x)",
    "besseli": "iv(order, x)",
    "sgn": "sign(x)",
    "logaddexp": "a + softplus(b - a)",
    **dict.fromkeys(["logit", "qlogis"], "log(p/(1 - p))"),
    "sumsq": "sum(x^2)",
    "sumproduct": "sum(a*b)",
    "sumxmy2": "sum((a - b)^2)",
    "cumprod": "exp(cumsum(log(x)))",
    "nthroot": "x^(1/n), or cbrt(x)",
    "c": "[a, b] for a vector, or c*(...) for a product",
    "t": "W.T for a transpose, or t*(...) for a product",
    **dict.fromkeys(["mod", "rem", "fmod"], "x - n*floor(x/n)"),
    **dict.fromkeys(["fact", "factorial"], "gamma(n + 1)"),
    **dict.fromkeys(["sind", "cosd", "tand"], "the angle as deg2rad(x)"),
    **dict.fromkeys(["var", "std", "sd", "stdev"], "it out from mean((x - mean(x))^2)"),
    **dict.fromkeys(["concatenate", "hstack"], "concat(a, b)"),
}
_LETTER_WITH_NUMBER = re.compile(r"[^\W\d_](?:_?[0-9]+)?")


def _for_and(kind: Kind) -> str:
    if kind == "relation":
        return 'Send each constraint as a text of its own: ["x <= 1", "y <= 1"]. Inside one, multiply conditions.'
    return FOR_FOREIGN["&"]


def for_foreign(sign: str, written: str, kind: Kind) -> str:
    remedy = (FOR_FOREIGN | {"&": _for_and(kind)}).get(sign) if written != UNREADABLE else None
    return f"{shorten(written)!r} has no meaning in a formula. {remedy or 'Remove it.'}"


def for_command(word: str) -> str:
    remedy = FOR_FOREIGN.get(word) or (word in _WRITTEN_OTHERWISE and f"Write {_WRITTEN_OTHERWISE[word]}.")
    return f"\\{shorten(word)} is not among the LaTeX commands that are read. {remedy or 'Write it as in a program.'}"


def for_foreign_word(word: str, kind: Kind) -> str:
    remedy = {"and": _for_and(kind), "or": "Write or(a, b).", "mod": "Write x - n*floor(x/n)."}
    return f"A formula has no {word!r} here. {remedy.get(word, 'Write where(condition, a, b), or sum over an array.')}"


def _suggestion(word: str, candidates: Collection[str]) -> str:
    close = difflib.get_close_matches(word, [name for name in islice(candidates, 1000) if len(name) <= 60], 1, 0.75)
    return close[0] if close else ""


def for_products(names: Sequence[str], known: Collection[str]) -> str:
    """For the first name that looks like others written together, as xy does."""
    for name in names[:MAX_LISTED_NAMES]:
        factors = _LETTER_WITH_NUMBER.findall(name)
        plausible = all(factor in known or factor[0] in "xyz" for factor in factors)
        if len(factors) > 1 and "".join(factors) == name and plausible:
            return f" {shorten(name)} is one name; for a product, write {shorten('*'.join(factors))}."
    return ""


def for_powered_function(name: str) -> str:
    inverse = f"a{name.lower()}(x) for the inverse, " * (f"a{name.lower()}" in FUNCTIONS)
    return (
        f"{name} is a function. Write {inverse}1/{name}(x) for the reciprocal, or {name}(x)^2 for a power. "
        "For a variable of that name, send the point as an object."
    )


def for_unknown_names(name: str, others: Sequence[str], known: Collection[str]) -> str:
    """`name` is the one that was met first."""
    names = list(dict.fromkeys([name, *others]))
    hint = for_products(names, known)
    for unknown in names[:MAX_LISTED_NAMES]:
        if not hint and (close := _suggestion(shorten(unknown), known)):
            hint = f" Did you mean {close}{f' for {shorten(unknown)}' * (len(names) > 1)}?"
    if len(names) == 1:
        return f"{shorten(name)} has no value. Give it one in the point or in data.{hint}"
    listed = [shorten(unknown) for unknown in names[:MAX_LISTED_NAMES]]
    last = f"{len(names) - len(listed)} more" if len(names) > len(listed) else listed.pop()
    return f"{', '.join(listed)} and {last} have no value. Give each one in the point or in data.{hint}"


def for_unknown_function(name: str, known: Collection[str]) -> str:
    word = name.lower()
    if word in _WRITTEN_OTHERWISE:
        hint = f" Write {_WRITTEN_OTHERWISE[word]}."
    elif re.fullmatch("log_?[0-9]+", word):
        hint = f" Write log(x, {word.lstrip('log_')})."
    elif word[1:] in FUNCTIONS and (name[0] in known or name[0] in "xyz"):
        hint = f" For a product, write {name[0]}*{name[1:]}(...)."
    elif close := next((function for function in FUNCTIONS if _is_slip(word, function)), ""):
        hint = f" Did you mean {close}?"
    else:
        hint = f" If it is a variable, write {name}*(...)."
    return f"{name} is not a known function.{hint}"


def _is_slip(word: str, function: str) -> bool:
    """A letter dropped or doubled, or letters out of order. A new one, as in rnorm or erfcx, makes another function."""
    dropped = any(function[:at] + function[at + 1 :] == word for at, letter in enumerate(function) if letter.isalpha())
    return (dropped and len(word) > 2) or re.sub(r"(.)\1", r"\1", word) == function or sorted(word) == sorted(function)
