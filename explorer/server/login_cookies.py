"""Corrections to the cookies and tokens of Gradio's /login and /logout routes."""

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send


class LoginCookies:
    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_partitioned(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [_partition_cookie(*header) for header in message["headers"]]
            await send(message)

        path = scope.get("path", "").rstrip("/")
        if path.endswith("/logout"):
            _revoke_tokens(Request(scope))
            # Gradio's default would sign out everyone who shares the login.
            scope["query_string"] = b"all_session=false"
        await self.app(scope, receive, send_partitioned if path.endswith("/login") else send)


def _partition_cookie(name: bytes, value: bytes) -> tuple[bytes, bytes]:
    """A browser that blocks third-party cookies accepts only partitioned ones in an iframe."""
    is_secure_cookie = name == b"set-cookie" and b"Secure" in value.split(b"; ")
    return name, value + b"; Partitioned" if is_secure_cookie else value


def _revoke_tokens(request: Request) -> None:
    """Gradio revokes only the token of its Secure cookie, which plain HTTP does not send."""
    for prefix in ("access-token", "access-token-unsecure"):
        request.app.tokens.pop(request.cookies.get(f"{prefix}-{request.app.cookie_id}"), None)
