"""Coverage-guided fuzzing of the parser: any text is read or refused, and what is read prints as a valid formula.

python -m scripts.fuzz -max_total_time=600
"""

import sys

import atheris

with atheris.instrument_imports(include=["service.formula"]):
    from service.budget import Budget
    from service.endpoints.binding import bind
    from service.endpoints.requests import GradientRequest
    from service.errors import RequestError
    from service.formula.functions import FUNCTIONS
    from service.formula.printing import to_text

POINT = {"x": 0.5, "y": -2, "v": [1, 2, 3], "W": [[1, 2, 3], [4, 5, 6]]}
# The tokeniser is one regular expression, whose branches the fuzzer cannot see. So high bytes stand for whole words.
WORDS = [
    *(f"{name}(" for name in FUNCTIONS),
    *("**", "<=", "==", ",axis=", ",keepdims=", "True", "None", "np.", ".T", "[1:]", "[::-1]", "[:,0]", "f(x,y)="),
    *("1e308", "1e-320", "999999999999999999999", "pi", "u=", ";u", "x)", "v)", "W)", "x,", "0)", "W@v", "-1"),
    *"²⁻¹π×·÷−≤θｘ½\u0301\u200b",
]
SPELLINGS = {128 + index: word for index, word in enumerate(WORDS)}


def read(text: str) -> str:
    request = GradientRequest.model_validate({"function": text, "at": POINT})
    with bind(request, request.at, "/at") as objective:
        return to_text(objective.compiled.root)


def check(text: str) -> None:
    try:
        printed = read(text)
    except RequestError as error:
        assert error.position is None or 0 <= error.position <= len(text)
        error.detail.encode()
    else:
        read(printed)


def try_input(raw: bytes) -> None:
    text = raw.decode("latin-1").translate(SPELLINGS)
    try:
        Budget().run(lambda: check(text))
    except Exception as error:
        error.add_note(f"The formula was {text!r}")
        raise


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], "-max_len=150", "-timeout=20", *sys.argv[1:]], try_input)
    atheris.Fuzz()
