"""From the bytes of a JSON body to its values."""

import codecs
import json

import numpy as np
import orjson

from service.api.problems import refusal
from service.limits import LIMITS, enforce

_GZIP_MAGIC = b"\x1f\x8b"


def read_json(body: bytes) -> object:
    count_json(body)
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        if error.msg.startswith("Not enough memory"):
            raise MemoryError from None
        raise refusal(400, "not_json", _why_not_json(body, error)) from None


def count_json(text: bytes) -> None:
    """Decoding and validating cannot be interrupted, so count first. Each thing takes up two bytes or more."""
    if len(text) > 2 * min(LIMITS.max_values, LIMITS.max_parts):
        codes = np.frombuffer(text, np.uint8)
        commas, *openings = (int(np.count_nonzero(codes == mark)) for mark in b",:[{")
        enforce("max_values", commas, "")
        enforce("max_parts", sum(openings), "", "Send many numbers as a few long lists.")


def _why_not_json(body: bytes, error: orjson.JSONDecodeError) -> str:
    if not body:
        return "The body is empty. Send a JSON object."
    if body.startswith(_GZIP_MAGIC):
        return "The body is compressed with gzip. Send it uncompressed."
    encoding = json.detect_encoding(body)
    if not encoding.startswith("utf-8"):
        return f"The body is in {encoding[:6].upper()}. Save or send it as UTF-8."
    if body.startswith(b"--"):
        return "The body is a multipart form. Send a JSON object, as with curl -d in place of -F."
    try:
        body.decode()
    except UnicodeDecodeError as fault:
        return f"The body is not UTF-8 at byte {fault.start:,}; it may be Latin-1. Save or send it as UTF-8."
    if body.startswith(b"'"):
        return "The body begins with ', which the Windows command prompt does not take for a quote. Send it as a file."
    return f"The body is not JSON: {error}. Put names and text in double quotes; NaN is not allowed."
