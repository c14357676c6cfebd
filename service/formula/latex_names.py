"""Names in LaTeX: Greek letters, subscripts and fonts, and letters side by side, which are a product."""

import re
import unicodedata
from collections.abc import Collection

from service.formula.functions import FUNCTIONS
from service.formula.lexer import Token, refuse
from service.formula.names import CONSTANTS, KEYWORDS, is_function
from service.formula.remedies import FOR_FOREIGN, for_command

_GREEK_WORDS = [
    *("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta", "theta", "iota", "kappa", "lambda", "mu"),
    *("nu", "xi", "pi", "rho", "sigma", "tau", "upsilon", "phi", "chi", "psi", "omega"),
]
_GREEK = {
    word: unicodedata.lookup(f"GREEK {size} LETTER {word.replace('ambda', 'amda')}")
    for size, words in (("SMALL", _GREEK_WORDS), ("CAPITAL", map(str.capitalize, _GREEK_WORDS)))
    for word in words
}
FRACTIONS = frozenset(["frac", "dfrac", "tfrac", "cfrac"])
_OTHER_LETTERS = frozenset(["ell", "hbar"])
_FONTS = {"operatorname", "text", "textrm", "boldsymbol", "bm", "vec", "mathrm", "mathit", "mathbf", "mathcal"}
# A letter with its number or its one-character subscript.
_FACTOR = re.compile(r"[^\W\d_](?:_?[0-9]+|_[^\W_])?")
# An unknown word of more letters than this is taken for one name.
MAX_UNKNOWN_FACTORS = 3


class Names:
    """Where a name has several spellings, such as theta and θ, the one that the request gives wins."""

    def __init__(self, tokens: list[Token], known: Collection[str]):
        self.rest = tokens[::-1]
        defined = [
            b.text
            for a, b, c in zip([tokens[-1], *tokens], tokens, tokens[1:], strict=False)
            if a.kind in (";", "end") and c.kind == "="
        ]
        letters = [token.text for token in tokens if token.kind == "name" and _FACTOR.fullmatch(token.text)]
        self.given = {*known, *defined}
        self.known = {*self.given, *letters}
        # Whoever writes * writes as in a program, where a word is one name.
        self.has_stars = any(token.kind == "*" for token in tokens)

    def respell(self) -> list[Token]:
        out: list[Token] = []
        while self.rest:
            token = self.rest.pop()
            if token.kind == "name":
                out += self.word(token)
            elif token.kind == "command":
                out += self.command(token)
            else:
                out.append(token)
        return out

    def word(self, token: Token) -> list[Token]:
        text = token.text
        if text.startswith("_"):
            refuse(token, "Only a name can have a subscript.", "syntax")
        stem = text.removesuffix("_")
        is_called = (
            self.rest[-1].kind == "(" and len(text) > 2 and (text[1:].lower() in FUNCTIONS or text[0] not in self.known)
        )
        is_word = (
            stem in self.known or stem in _GREEK or stem in CONSTANTS or stem in KEYWORDS or stem.lower() in FUNCTIONS
        )
        factors = _FACTOR.findall(stem)
        if is_word or is_called or "".join(factors) != stem or not self.is_product(factors):
            factors = [stem]
        factors[-1] += text[len(stem) :]
        out, start = [], token.start
        for factor in factors:
            out.append(Token("name", factor, start, start + len(factor)))
            start += len(factor)
        out[-1].stop = token.stop
        if text.endswith("_"):
            out[-1] = self.subscripted(out[-1], [out[-1].text[:-1]], "")
        return [name.respelt("name", self.choose([name.text])) for name in out]

    def is_product(self, factors: list[str]) -> bool:
        if all(factor in self.known or factor in "xyz" for factor in factors):
            return True
        is_short = len(factors) <= MAX_UNKNOWN_FACTORS and not self.has_stars
        return is_short and not any(re.search(r"_\D", factor) for factor in factors[:-1])

    def command(self, token: Token) -> list[Token]:
        command = word = token.text
        letter = word.removeprefix("var")
        if word in _FONTS:
            word, token = self.braced(token)
            letter = word
        elif word in FRACTIONS:
            return [token]
        elif word in FOR_FOREIGN or not (letter in _GREEK or word in _OTHER_LETTERS or word in FUNCTIONS):
            refuse(token, for_command(word), "syntax")
        if word == "Delta" and (change := self.change(token)):
            return [change]
        spellings = [word, letter, _GREEK.get(letter, word)]
        if self.rest[-1].kind == "name" and self.rest[-1].text.startswith("_"):
            token = self.with_subscript(token, spellings)
        else:
            token = token.respelt("name", self.choose(spellings))
        called = self.rest[-1].kind == "("
        is_call = word == "Gamma" and called if word in _GREEK else is_function(token.text)
        # \sin is the function even beside a variable named sin, but \mathrm{sin} is not.
        if is_call and (token.text not in self.given or (word == command and word not in _GREEK)):
            return [Token("library", token.text.lower(), token.start, token.stop, latex=True)]
        if word == "log":
            refuse(token, "For this base, write \\log(x, base).", "syntax")
        # \beta(1 - x) is a product: the beta function is a capital B.
        return [token, token.respelt("×")] if word in ("beta", "gamma") and called and token.text == word else [token]

    def change(self, delta: Token) -> Token | None:
        """\\Delta H is one name, unless the request gives only its parts."""
        word = self.rest[-1]
        if word.kind != "name" or not _FACTOR.fullmatch(word.text):
            return None
        name = self.choose([f"Delta_{word.text}", f"Δ_{word.text}"])
        if name not in self.given and not self.given.isdisjoint(["Delta", "Δ", word.text]):
            return None
        return Token("name", name, delta.start, self.rest.pop().stop)

    def with_subscript(self, token: Token, spellings: list[str]) -> Token:
        """The subscript is the start of the next word, as in \\theta_1x."""
        word = self.rest.pop()
        match = re.match("_([0-9]+|.)?", word.text)
        subscript, length = (match[1] or "", match.end()) if match else ("", 1)
        if length < len(word.text):
            self.rest.append(Token("name", word.text[length:], word.start + length, word.stop))
        return self.subscripted(Token("name", "", token.start, word.start + length), spellings, subscript)

    def subscripted(self, token: Token, spellings: list[str], subscript: str) -> Token:
        if not subscript:
            subscript, token = self.braced(token)
        return token.respelt("name", self.choose([f"{spelling}_{subscript}" for spelling in spellings]))

    def braced(self, token: Token) -> tuple[str, Token]:
        """The letters and digits of the next group or command, and `token` stretched over them."""
        parts, depth = [], 0
        while True:
            part = self.rest[-1]
            is_letter = part.kind == "command" and (
                part.text in _GREEK or part.text in FUNCTIONS or part.text == "infty"
            )
            is_font = part.kind == "command" and part.text in _FONTS
            if part.kind in ("{", "}"):
                depth += 1 if part.kind == "{" else -1
            elif part.kind == "name" or part.text.isdigit() or is_letter:
                parts.append(part.text)
            elif not is_font and not (depth and part.kind == ","):
                refuse(token, "Only letters and digits can be part of a name. Index an array as x[0].", "syntax")
            self.rest.pop()
            if depth <= 0 and not is_font:
                break
        if not parts or depth:
            refuse(token, "A name or its subscript is missing here.", "syntax")
        return "".join(parts), Token("name", "", token.start, part.stop)

    def choose(self, spellings: list[str]) -> str:
        """x_{1} may be given as x_1 or as x1."""
        options = spellings + [spelling.replace("_", "") for spelling in spellings]
        chosen = next((option for option in options if option in self.given), None)
        return chosen or next((option for option in spellings if option in self.known), spellings[0])
