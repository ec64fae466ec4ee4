"""Keeps other web sites, open in the user's browser, from reading the dashboard."""

import re
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]+)?")


@dataclass
class OwnPagesOnly:
    """Streamlit checks the host of its WebSocket but not of downloads, and trusts pages from any local port."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self.app
        if scope["type"] != "lifespan" and not _allowed(Headers(scope=scope)):
            refusal = PlainTextResponse("Open the dashboard at 127.0.0.1 or localhost.", 403)
            answer = refusal if scope["type"] == "http" else WebSocketClose()
        await answer(scope, receive, send)


def _allowed(headers: Headers) -> bool:
    """Any site can point its own name at 127.0.0.1, so the name counts, not the address."""
    host, origin = headers.get("host", "").lower(), headers.get("origin")
    return _OWN_HOST.fullmatch(host) is not None and (origin is None or origin.partition("://")[2] == host)
