"""The routes.

They block the server's thread on purpose. So there is one question at a time for the pool or the
database, however many pages are open, and no thread pool to clean up.
"""

from __future__ import annotations

from importlib.resources import files
from typing import get_args
from urllib.parse import urlencode

import jinja2
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from procpool import units
from procpool.errors import ProcpoolError
from procpool.web import charts, metrics, text
from procpool.web.guard import Guard
from procpool.web.subject import SPANS, Listing, Subject

PAGE_SIZE = 10

_STATIC = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_DONE = {"retry": "Put back", "clear": "Cleared", "cancel": "Cancelled"}

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("procpool.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    {each.__name__: each for each in (text.job_text, text.number, text.roughly, text.counted)}
)


def make_app(subject: Subject, token: str) -> ASGIApp:
    async def page(request: Request) -> Response:
        span = request.query_params.get("span", subject.default_span)
        if span not in SPANS:
            raise HTTPException(400, f"span must be one of {', '.join(SPANS)}")
        offsets = {listing: _offset(request, listing) for listing in get_args(Listing)}
        view = {"token": token, "span": span} | {name: n for name, n in offsets.items() if n}
        periods = subject.history(SPANS[span])
        html = _templates.get_template("page.html").render(
            subject=subject,
            summary=subject.summary(),
            charts=[charts.throughput(periods, SPANS[span]), charts.run_time(periods)],
            # The extra row tells whether there is a further page.
            rows={name: subject.rows(name, n, PAGE_SIZE + 1) for name, n in offsets.items()},
            offsets=offsets,
            page_size=PAGE_SIZE,
            periods=len(periods),
            now=subject.now(),
            span=span,
            spans=SPANS,
            token=token,
            link=lambda changes: "?" + urlencode(view | changes),
        )
        return HTMLResponse(html.encode(errors="backslashreplace"))

    async def stats(request: Request) -> Response:
        summary = subject.summary()
        shared = {name: getattr(summary, name) for name in ("counts", "workers", "throughput")}
        return JSONResponse(shared | summary.details)

    async def prometheus(request: Request) -> Response:
        return Response(metrics.exposition(subject.summary()), media_type=metrics.CONTENT_TYPE)

    def change(path: str, action: str, every: bool) -> Route:
        async def endpoint(request: Request) -> Response:
            id = None if every else request.query_params.get("id")
            if not (every or id):
                raise HTTPException(400, f"{action} needs a job's id")
            if count := subject.actions[action](id):
                return PlainTextResponse(f"{_DONE[action]} {text.counted(count, 'job')}.")
            raise HTTPException(409, f"Too late: there is no such job left to {action}.")

        return Route(path, endpoint, methods=["POST"])

    routes = [
        Route("/", page),
        Route("/stats", stats),
        Route("/metrics", prometheus),
        *(_static(name, media_type) for name, media_type in _STATIC.items()),
        *(change(f"/{action}", action, False) for action in subject.actions),
        # Routes of their own, so that a missing id can never mean every job.
        *(change(f"/{name}-all", name, True) for name in subject.actions if name != "cancel"),
    ]
    return Guard(Starlette(routes=routes, exception_handlers={ProcpoolError: _unavailable}), token)


def _offset(request: Request, listing: str) -> int:
    try:
        return min(units.parse_int(request.query_params.get(listing, 0), listing, 0), 2**31)
    except ValueError as error:
        raise HTTPException(400, str(error)) from None


def _static(name: str, media_type: str) -> Route:
    content = (files("procpool.web") / "static" / name).read_bytes()

    async def endpoint(request: Request) -> Response:
        return Response(content, media_type=media_type)

    return Route(f"/static/{name}", endpoint)


async def _unavailable(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 503)
