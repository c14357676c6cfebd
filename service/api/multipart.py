"""From a multipart/form-data body, as `curl -F` sends, to the values that the same request would have as JSON."""

import functools
import json
import logging
import re
from contextlib import suppress
from typing import Any

import orjson
from pydantic import BaseModel
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from service import budget
from service.api.body import count_json
from service.api.problems import refusal
from service.errors import RequestError, pointer_to, shorten

MEDIA_TYPE = "multipart/form-data"
# Well above the number of a request's fields, since a list may come as a part for each item.
MAX_FORM_PARTS = 1000
# The parser is pure Python, so the deadline is checked between pieces of this size.
PIECE_BYTES = 2**16
_JSON_START = re.compile(r"\s*[\[{]")
# A table's title may start with a square bracket, but not like this.
_OBJECT_START = re.compile(r"[\s\[]*\{")
_NAMES = re.compile(r"\w+(, *\w+){1,1000}")
# JSON does not allow .95.
_DECIMAL = re.compile(r"\.\d+")
_FILE_NAME = re.compile(r".{1,260}\.(csv|tsv|txt|dat|json|xlsx?)", re.IGNORECASE)
# How zip (and so xlsx and ods), xls and gzip files begin.
_ARCHIVES = (b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")
# Nearly any bytes decode as Windows-1252. Greek, Cyrillic and Chinese then give four accented letters in a row, and
# UTF-8 with a stray byte gives pairs such as Ã©. Western text has neither.
_NOT_WINDOWS_1252 = re.compile(r"[À-ÿ]{4}|[ÂÃ][¡-¿]")

# Its warnings quote the request.
logging.getLogger("python_multipart.multipart").disabled = True


def is_form(content_type: str) -> bool:
    return content_type.lower().startswith(MEDIA_TYPE)


def read_form(body: bytes, content_type: str, model: type[BaseModel]) -> dict[str, object]:
    texts: dict[str, list[str]] = {}
    for name, content in _parts(body, content_type):
        # A form in a browser sends its blank fields too.
        if text := _decoded(content, name):
            texts.setdefault(name, []).append(text)
    count_json("".join(text for given in texts.values() for text in given if _JSON_START.match(text)).encode())
    return {name: _value(name, given, _json_types(model).get(name, {"string"})) for name, given in texts.items()}


def _parts(body: bytes, content_type: str) -> list[tuple[str, bytes]]:
    """The name and content of each."""
    parts: list[tuple[str, bytes]] = []
    ended: list[bool] = []

    def keep(part: Field | File) -> None:
        if len(parts) == MAX_FORM_PARTS:
            raise RequestError("limit_exceeded", f"A form may have at most {MAX_FORM_PARTS:,} parts.", "")
        if isinstance(part, File):
            part.file_object.seek(0)
        content = part.file_object.read() if isinstance(part, File) else part.value
        name = (part.field_name or b"").decode(errors="replace")
        if isinstance(part, File) and part.file_name and not content:
            raise RequestError("empty_file", f"The file sent as {shorten(name)} is empty.", pointer_to("", name))
        parts.append((name, content or b""))
        part.close()

    boundary = parse_options_header(content_type)[1].get(b"boundary")
    # No file goes to disk, of which a container has little.
    config = {"MAX_MEMORY_FILE_SIZE": len(body), "UPLOAD_ERROR_ON_BAD_CTE": True}
    with suppress(FormParserError):
        parser = FormParser(MEDIA_TYPE, keep, keep, lambda: ended.append(True), boundary, config=config)
        try:
            for first in range(0, len(body), PIECE_BYTES):
                budget.check()
                parser.write(body[first : first + PIECE_BYTES])
        finally:
            # Its callbacks hold the parts in a cycle, which only a garbage collection would free.
            parser.parser = None
    if not ended:
        detail = "The body is not a whole multipart form. Let your client set Content-Type, which names the boundary."
        raise refusal(400, "not_multipart", detail)
    return parts


def _decoded(content: bytes, name: str) -> str:
    """As Excel saves text: in UTF-8, UTF-16 or, if it is neither, Windows-1252."""
    unicode = json.detect_encoding(content)
    for encoding in [unicode, "cp1252"] if unicode == "utf-8" else [unicode]:
        with suppress(UnicodeDecodeError):
            text = content.decode(encoding)
            if "\0" not in text and not (encoding == "cp1252" and _NOT_WINDOWS_1252.search(text)):
                return text
    if content.startswith(_ARCHIVES):
        fault = "is a workbook or an archive"
    elif b"\0" in content:
        fault = "holds a zero byte, so it is damaged or is not text"
    else:
        fault = "is not in UTF-8, UTF-16 or Windows-1252"
    detail = f"{shorten(name)} {fault}. Save the table as CSV UTF-8, and send that file."
    raise RequestError("not_text", detail, pointer_to("", name))


@functools.cache
def _json_types(model: type[BaseModel]) -> dict[str, set[str]]:
    """The types that each field may have, by their names in JSON Schema."""
    schema = model.model_json_schema()

    def types(field: dict[str, Any]) -> set[str]:
        if "$ref" in field:
            return types(schema["$defs"][field["$ref"].rpartition("/")[2]])
        branches = field.get("anyOf") or field.get("oneOf")
        return set().union(*map(types, branches)) if branches else {field.get("type", "string")}

    return {name: types(field) - {"null"} for name, field in schema["properties"].items()}


def _value(name: str, texts: list[str], types: set[str]) -> object:
    """JSON where the field takes more than text. What cannot be read stays text, for validation to refuse."""
    text, *more = texts
    if types == {"array"} and not _JSON_START.match(text):
        return [item for text in texts for item in (re.split(", *", text) if _NAMES.fullmatch(text) else [text])]
    if more:
        raise RequestError("repeated_field", f"{shorten(name)} was sent more than once.", pointer_to("", name))
    if types == {"string"}:
        return text
    with suppress(orjson.JSONDecodeError):
        # Python's clients write True.
        return orjson.loads(text.lower() if types == {"boolean"} else text)
    if "string" not in types and _DECIMAL.fullmatch(text):
        return float(text)
    if _JSON_START.match(text) and ("string" not in types or _OBJECT_START.match(text)):
        detail = f"{name} is not JSON. Put names and text in double quotes; NaN is not allowed."
        raise RequestError("not_json", detail, pointer_to("", name))
    if _FILE_NAME.fullmatch(text):
        detail = f"{name} holds the name of a file. To send the file itself, put @ before its name."
        raise RequestError("not_a_file", detail, pointer_to("", name))
    return text
