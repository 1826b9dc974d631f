"""Requires the link's token or the password, even on localhost, which every user of the machine can reach."""

import asyncio
import hmac
import ipaddress
import secrets
from collections.abc import Callable
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

_FORM_BYTES = 4096
_PAUSE_SECONDS = 1  # After a wrong password, every visitor's next login waits this long.


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Access:
    """Admits only visitors with the token or password. It wraps the whole application, so no route is left open."""

    def __init__(self, app: ASGIApp, password: str, port: int, login_page: Callable[[str, bool], str]) -> None:
        """`login_page` takes a text that says why a visitor is refused, and whether there is a password to ask for."""
        self.token = secrets.token_urlsafe(24)
        self._app, self._password, self._login_page = app, password, login_page
        self._cookie = f"cyclegan-runner-{port}"  # Named by port, since browsers share cookies between ports.
        self._guessing = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        if request.method == "POST" and scope["path"] == "/login":
            answer: ASGIApp = await self._log_in(request)
        elif _matches(request.query_params.get("token", ""), self.token):
            answer = self._admit()
        elif _matches(request.cookies.get(self._cookie, ""), self.token):
            answer = self._app
        else:
            answer = self._refuse(self._why_not(request))
        await answer(scope, receive, send)

    def _why_not(self, request: Request) -> str:
        if (token := request.query_params.get("token")) is not None and len(token) != len(self.token):
            return "That link has been cut off, or has had something added. Copy all of it, and nothing else."
        has_tried = token or self._cookie in request.cookies
        return (
            "That link or login is not this server's. It changes each time that the server starts." if has_tried else ""
        )

    async def _log_in(self, request: Request) -> Response:
        form = b""
        async for chunk in request.stream():
            if len(form := form + chunk) > _FORM_BYTES:
                break
        typed = parse_qs(form.decode(errors="replace")).get("password", [""])[0]
        async with self._guessing:
            if _matches(typed, self._password) or _matches(typed.strip(), self.token):
                return self._admit()
            await asyncio.sleep(_PAUSE_SECONDS)
        return self._refuse("That is not the password.")

    def _admit(self) -> Response:
        """Sets the login cookie, and redirects so that the token leaves the address bar."""
        response = RedirectResponse("./", 303)
        response.set_cookie(self._cookie, self.token, httponly=True, samesite="lax")
        return response

    def _refuse(self, message: str) -> Response:
        return HTMLResponse(self._login_page(message, bool(self._password)), 401)


def _matches(given: str, secret: str) -> bool:
    return bool(secret) and hmac.compare_digest(given.encode(errors="replace"), secret.encode(errors="replace"))
