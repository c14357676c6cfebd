"""What to tell the author of a formula that has a name or a call wrong."""

import difflib
from collections.abc import Collection
from itertools import islice

from service.formula.functions import FUNCTIONS

SPREADSHEET_TRAPS = {
    "LOG": "LOG is base 10 in a spreadsheet, and base e elsewhere. Write log10 or ln.",
    "ATAN2": "ATAN2 takes (x, y) in a spreadsheet, and (y, x) elsewhere. Write atan2(y, x).",
}
FOR_EXTRA_ARGUMENTS = {
    "log": " For another base, write log(x)/log(base).",
    "norm": " It is the Euclidean length; for others, write sum(abs(v)) or max(abs(v)).",
}
# A near spelling would be the wrong advice for these.
_WRITTEN_OTHERWISE = {
    "sec": "1/cos(x)",
    "csc": "1/sin(x)",
    "cot": "1/tan(x)",
    "sech": "1/cosh(x)",
    "coth": "1/tanh(x)",
    "tg": "tan(x)",
    "lg": "log10(x) or log2(x)",
    "exp2": "2^x",
    "round": "floor(x + 0.5)",
    "sgn": "sign(x)",
    "average": "mean(x)",
    "logaddexp": "a + softplus(b - a)",
}


def _suggestion(word: str, candidates: Collection[str]) -> str:
    close = difflib.get_close_matches(word, [name for name in islice(candidates, 1000) if len(name) <= 60], 1, 0.75)
    return f" Did you mean {close[0]}?" if close else ""


def for_unknown_name(name: str, known: Collection[str]) -> str:
    if name.lower() in FUNCTIONS:
        return (
            f"{name} is a function. Write {name}(x), and its square as {name}(x)^2; an inverse is written as asin(x)."
        )
    product = len(name) > 1 and all(letter in known for letter in name)
    hint = f" For a product, write {'*'.join(name)}." if product else _suggestion(name, known)
    return f"{name} has no value. Give it one in the point or in data.{hint}"


def for_unknown_function(name: str, known: Collection[str]) -> str:
    word = name.lower()
    if word in _WRITTEN_OTHERWISE:
        hint = f" Write {_WRITTEN_OTHERWISE[word]}."
    elif word[1:] in FUNCTIONS and (name[0] in known or name[0] in "xyzt"):
        hint = f" For a product, write {name[0]}*{name[1:]}(...)."
    else:
        hint = _suggestion(word, FUNCTIONS) or f" If it is a variable, write {name}*(...)." * (len(name) == 1)
    return f"{name} is not a known function.{hint}"
