"""Which form of an answer a client asks for."""

import functools
from urllib.request import parse_http_list

from python_multipart.multipart import parse_options_header

from service.api.problems import refusal


@functools.lru_cache(maxsize=64)
def negotiate(accept: str, offered: tuple[str, ...]) -> str:
    """The offered type that `Accept` rates highest (RFC 9110, 12.5.1); among equals, one it names, then the first."""
    ratings = dict(map(_rated, filter(None, parse_http_list(accept.lower())))) or {"*/*": 1.0}

    def rating(media_type: str) -> tuple[float, bool]:
        patterns = (media_type, media_type.partition("/")[0] + "/*", "*/*")
        return next((ratings[pattern] for pattern in patterns if pattern in ratings), 0.0), media_type in ratings

    best = max(offered, key=rating)
    if not rating(best)[0]:
        raise refusal(406, "not_acceptable", f"This endpoint answers as {', '.join(offered)}. Accept one of those.")
    return best


def _rated(media_range: str) -> tuple[str, float]:
    pattern, parameters = parse_options_header(media_range)
    quality = parameters.get(b"q", b"1")
    return pattern.decode("latin-1"), float(quality) if quality.replace(b".", b"", 1).isdigit() else 0.0
