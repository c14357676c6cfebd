"""The playground at `/` and the API reference at `/docs`. Both are plain files that load nothing from elsewhere."""

import mimetypes
from pathlib import Path

import fastapi_offline
from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.staticfiles import StaticFiles

STATIC = Path(__file__).with_name("static")
SWAGGER = Path(fastapi_offline.__file__).with_name("static")
PAGES = {"/": "playground.html", "/docs": "docs.html"}
ASSETS = "/static/"
# The browser itself then refuses a CDN, and any script that a link or a formula might smuggle in.
POLICY = "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'; base-uri 'none'"


def is_page(path: str) -> bool:
    """Whether a browser must be able to load this without the API key, which is typed into the page."""
    return path in PAGES or path == "/docs/" or path.startswith(ASSETS)


def mount(app: FastAPI) -> None:
    """`app` must have been made with `docs_url=None`."""
    # Some Windows registries call it text/plain, which browsers refuse for a module.
    mimetypes.add_type("text/javascript", ".js")
    for path, name in PAGES.items():
        _add_page(app, path, (STATIC / name).read_bytes())
    # Relative, like every link of the pages, so that it holds behind any path prefix.
    app.add_route("/docs/", lambda _: RedirectResponse("../docs"), include_in_schema=False)
    app.mount(ASSETS + "swagger", StaticFiles(directory=SWAGGER))
    app.mount(ASSETS, StaticFiles(directory=STATIC))


def _add_page(app: FastAPI, path: str, content: bytes) -> None:
    async def page(_: Request) -> Response:
        return Response(content, headers={"Content-Security-Policy": POLICY}, media_type="text/html")

    app.add_route(path, page, include_in_schema=False)
