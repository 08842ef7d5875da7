"""Access control for the review server, which shows unmasked private footage."""

import secrets

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_ADDRESS = "127.0.0.1"
HTTP_PORT = 80
RESPONSE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",  # keeps unmasked frames out of the browser's disk cache
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def generate_token() -> str:
    """Return 192 random bits as a URL path component."""
    return secrets.token_urlsafe(24)


def _is_same_token(candidate: str, token: str) -> bool:
    return secrets.compare_digest(candidate.encode(errors="replace"), token.encode())


class RequestGuard:
    """ASGI middleware that passes only requests with our Host, no foreign Origin, and the token as first component.

    The token is in the path, not in a cookie, because browsers send a cookie to every port of a host.

    Attributes:
        launch_token: Redirects to the page, once. It is for the browser's command line, which other users can read.
    """

    def __init__(self, app: ASGIApp, token: str, port: int) -> None:
        self.launch_token = generate_token()
        self._app = app
        self._token = token
        port_suffix = "" if port == HTTP_PORT else f":{port}"
        self._allowed_hosts = {f"{name}{port_suffix}" for name in (LOOPBACK_ADDRESS, "localhost")}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(RESPONSE_HEADERS)
            await send(message)

        app = self._intercept_request(scope) or self._app
        await app(scope, receive, send_with_headers)

    def _intercept_request(self, scope: Scope) -> Response | None:
        """Return the response to a request that must not reach the application, or None."""
        headers = Headers(scope=scope)
        host = headers.get("host")
        if host not in self._allowed_hosts:
            return PlainTextResponse(f"Host must be one of {', '.join(sorted(self._allowed_hosts))}.", 403)
        if headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("Requests from another origin are refused.", 403)
        candidate = scope["path"].removeprefix("/").partition("/")[0]
        if _is_same_token(candidate, self._token):
            return None
        if _is_same_token(candidate, self.launch_token):
            self.launch_token = generate_token()
            return RedirectResponse(f"/{self._token}/")
        return PlainTextResponse("The token is missing or wrong. Open the address that denseface review printed.", 403)
