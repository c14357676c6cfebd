"""Coverage-guided fuzzing of the parser: any text is read or refused, and what is read prints as a valid formula.

python -m scripts.fuzz -max_total_time=600
"""

import sys

import atheris
import numpy as np

with atheris.instrument_imports(include=["service.formula"]):
    from service.budget import Budget
    from service.endpoints.binding import bind_texts
    from service.errors import RequestError
    from service.formula.differentiate import gradient
    from service.formula.functions import FUNCTIONS
    from service.formula.printing import to_text
    from service.formula.texts import Kind, Text
    from service.formula.tidy import tidy

POINT = {"x": np.ones(()), "y": np.ones(()), "v": np.ones(3), "W": np.ones((2, 3)), "S": np.ones((3, 3))}
DATA = {"g": np.ones(3), "e": np.ones(3), "r": np.ones((1, 3)), "c": np.ones((3, 1)), "A1": np.ones(())}
KINDS: list[Kind] = ["expression", "expression", "objective", "relation", "model"]
# The tokeniser is one regular expression, whose branches the fuzzer cannot see. So high bytes stand for whole words.
# There are more words than bytes, so an input's first byte chooses a vocabulary.
COMMON = ["x)", "v)", "W)", "S)", "x,", "0)", "-1", "u=", ";u", "pi", "sum(", "sin(", "log(", "max(", "f(x,y)="]
CALLS = [f"{name}(" for name in FUNCTIONS]
VOCABULARIES = [
    CALLS[::2],
    CALLS[1::2],
    [
        *("**", "<=", "==", ",axis=", ",axis=1)", ",keepdims=", "True", "None", "np.", ".T", "[1:]", "[::-1]", "[:,0]"),
        *("1e308", "1e-320", "999999999999999999999", "W@v", "[g]", "[g,g]", "[:,g]", "[x,y]", "[:,None]", "S/v"),
        *("cumsum(", "diff(", "len(", "concat(", "softmax(", "norm(", "scatter(", "where("),
        *"²⁻¹π×·÷−≤θｘ½‖\u0301\u200b",
    ],
    [
        *(
            "$A$1",
            "IF(",
            "POWER(",
            "NORM.S.DIST(",
            "TRUE",
            "<>",
            "5%",
            "10,000",
            "|x|",
            "sin^2(",
            "u<-",
            ".^",
            ".*",
            "./",
        ),
        *("%*%", "@(x)", "lambda x:", "def f(x):", "function(x)", "return ", "...\n", "~=", ":="),
    ],
    [
        *(r"\frac", r"\frac{x}", r"\sqrt", r"\sqrt[3]", r"\sin", r"\log_", r"\left(", r"\right)", r"\cdot", r"\theta"),
        *(r"\pi", r"\Gamma", r"\beta", r"\mathrm", r"\operatorname{erf}", r"\max\{", r"\}", r"\|", r"\lfloor", r"\mid"),
        *(r"\rfloor", r"\,", "{x}", "{2}", "^{", "_{", "xy", r"{\displaystyle "),
    ],
]
SPELLINGS = [dict(zip(range(128, 256), (COMMON + words) * 4, strict=False)) for words in VOCABULARIES]


def read(source: str, kind: Kind, with_gradient: bool = False) -> list[str]:
    with bind_texts([Text(source, kind=kind)], DATA, POINT, "/at") as evaluator:
        compiled = evaluator.compiled
        slopes = map(tidy, gradient(compiled.root, compiled.variables)) if with_gradient else ()
        return [to_text(node) for node in (*compiled.outputs["/function"].sides, *slopes)]


def check(text: str, kind: Kind) -> None:
    try:
        printed = read(text, kind, with_gradient=True)
    except RequestError as error:
        assert error.position is None or 0 <= error.position <= len(text)
        error.detail.encode()
    else:
        for formula in printed:
            read(formula, "expression")


def try_input(raw: bytes) -> None:
    choice, vocabulary = divmod(raw[0] if raw else 0, len(SPELLINGS))
    text, kind = raw[1:].decode("latin-1").translate(SPELLINGS[vocabulary]), KINDS[choice % len(KINDS)]
    try:
        Budget().run(lambda: check(text, kind))
    except Exception as error:
        error.add_note(f"The {kind} was {text!r}")
        raise


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-max_len=150", "-timeout=20", *sys.argv[1:]], try_input)
    atheris.Fuzz()
