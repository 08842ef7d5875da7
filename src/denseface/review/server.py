"""Serving a review project on the loopback interface."""

import socket

import uvicorn

from denseface.errors import UsageError
from denseface.review.app import ReviewApi
from denseface.review.guard import LOOPBACK_ADDRESS, RequestGuard, generate_token

SHUTDOWN_TIMEOUT_SECONDS = 2
MAX_PORT = 65535


def open_listener(port: int) -> socket.socket:
    """Return a socket that listens on a loopback `port`. Port 0 selects a free one."""
    if not 0 <= port <= MAX_PORT:
        raise UsageError(f"port must be from 0 to {MAX_PORT}, got {port}")
    try:
        listener = socket.create_server((LOOPBACK_ADDRESS, port))
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}; choose another --port") from error
    # Accepted sockets inherit this. Without it, a small response waits 40 ms for a delayed acknowledgment.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class ReviewServer:
    """The HTTP server of one project.

    Attributes:
        url: The page's address, which contains the token.
        launch_url: An address that redirects to `url` once.
    """

    def __init__(self, api: ReviewApi, listener: socket.socket) -> None:
        token = generate_token()
        port = listener.getsockname()[1]
        guard = RequestGuard(api.create_app(token), token, port)
        self.url = f"http://{LOOPBACK_ADDRESS}:{port}/{token}/"
        self.launch_url = f"http://{LOOPBACK_ADDRESS}:{port}/{guard.launch_token}"
        self._api = api
        self._listener = listener
        config = uvicorn.Config(
            guard,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        self._server = uvicorn.Server(config)

    def serve_forever(self) -> None:
        """Handle requests until `request_shutdown` is called or a signal arrives, then close the API."""
        try:
            self._server.run([self._listener])
        finally:
            self._api.close()

    def request_shutdown(self) -> None:
        """Make `serve_forever` return. Call it from another thread."""
        self._server.should_exit = True
