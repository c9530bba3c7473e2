"""Starting and stopping the app."""

import atexit
import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self
from unittest.mock import patch

from gradio import http_server
from starlette.middleware import Middleware

from explorer.errors import InputError, validate_boolean, validate_integer
from explorer.paths import ASSETS
from explorer.server.addresses import (
    check_host,
    format_url_host,
    get_network_url,
    get_proxy_url,
    normalize_root_path,
    print_qr,
)
from explorer.server.api import add_api, allow_omitted_inputs
from explorer.server.jobs import MAX_JOBS
from explorer.server.login_cookies import LoginCookies
from explorer.server.middleware import RequestMiddleware
from explorer.server.routes import build_routes
from explorer.server.services import Services
from explorer.server.sharing import close_tunnel, generate_login, is_shared_by_default
from explorer.server.static_files import StaticFileMiddleware
from explorer.server.temporary_files import use_private_directory
from explorer.texts import format_text
from explorer.ui.head import LOGIN_HEAD, build_early_head, build_head, render_login_message
from explorer.ui.page import THEME, build_page

CLEANUP_INTERVAL_SECONDS, TTL_SECONDS = 30, 180
# A signal that arrives just before a sleep, or on another thread, does not end that sleep.
SIGNAL_POLL_SECONDS = 0.1
INLINE_HEIGHT = 820
AUTH_VARIABLE = "DDPM_EXPLORER_AUTH"
# Gradio reads these in `launch`, where no argument overrides them.
LAUNCH_ENVIRONMENT = {
    "GRADIO_DEBUG": "0",  # 1 blocks in `launch`, before the address and password are printed.
    "GRADIO_ALLOWED_PATHS": "",
}


class App:
    """The app, served until `close`. Gradio and its variables choose each argument that is None."""

    def __init__(
        self,
        services: Services,
        host: str | None = None,
        port: int | None = None,
        auth: str | None = None,
        root_path: str | None = None,
        share: bool | None = None,
        inline: bool | None = None,
    ) -> None:
        self._services = services
        with contextlib.ExitStack() as stack:
            stack.callback(services.close)
            share = is_shared_by_default() if share is None else validate_boolean("share", share)
            auth = os.environ.get(AUTH_VARIABLE) if auth is None else auth
            self._has_generated_login = share and auth is None
            self.login = generate_login() if self._has_generated_login else _parse_login(auth)
            host = format_url_host(host or http_server.LOCALHOST_NAME)
            check_host(host)
            root_path = normalize_root_path(
                os.environ.get("GRADIO_ROOT_PATH", "") if root_path is None else root_path
            )
            api_directory = stack.enter_context(use_private_directory())
            stack.enter_context(_run_periodic_cleanup(api_directory, services))
            blocks, controls = build_page(
                services.device_label,
                services.models.names,
                services.models.point_models,
                lambda: add_api(services),
            )
            allow_omitted_inputs(blocks)
            stack.callback(blocks.close, verbose=False)
            stack.callback(close_tunnel, blocks)
            stack.callback(services.close)  # First, since Gradio would wait for the open streams.
            try:
                with _bypass_proxy(host), _override_gradio_settings():
                    _, self.url, self.share_url = blocks.launch(
                        server_name=host,
                        server_port=None
                        if port is None
                        else validate_integer("port", port, 1, 65535),
                        root_path=root_path,
                        auth=self.login,
                        share=share,
                        inline=inline,
                        app_kwargs={
                            "routes": [build_routes(services, controls, bool(self.login))],
                            "middleware": [
                                Middleware(RequestMiddleware),
                                Middleware(LoginCookies),
                                Middleware(StaticFileMiddleware, build_early_head(), LOGIN_HEAD),
                                Middleware(services.api_clients.create_middleware),
                            ],
                        },
                        **_get_launch_options(),
                    )
            except OSError as error:
                address = {"host": host, "port": port or http_server.INITIAL_PORT_VALUE}
                raise InputError("cannot_listen", **address) from error
            self.url = self.url.replace("[::]", "[::1]")  # Browsers refuse the wildcard address.
            services.public_url = (
                self.share_url or get_proxy_url(root_path) or get_network_url(host, self.url)
            )
            self._stack = stack.pop_all()
        atexit.register(self.close)  # Python aborts if it exits while a job is inside torch.

    def __repr__(self) -> str:
        return f"<App at {self.share_url or self.url}>"

    def print_addresses(self, key: str) -> None:
        """Print the local URL, the public URL, and the login if it was generated."""
        print(format_text(key, address=self.url, device=self._services.device_label), flush=True)
        if public_url := self._services.public_url:
            print(format_text("page.others_open", address=public_url), flush=True)
            print_qr(public_url)
        if self.login and self._has_generated_login:
            print(
                format_text("notebook.login", name=self.login[0], password=self.login[1]),
                flush=True,
            )

    def close(self) -> None:
        """Stop the server and release its resources. A second call has no effect."""
        atexit.unregister(self.close)
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextlib.contextmanager
def run_server(services: Services, **app_options: Any) -> Iterator[str]:
    """Serve the app during the block, and yield its URL."""
    with App(services, **app_options) as app:
        yield app.url


def _get_launch_options() -> dict[str, Any]:
    return {
        "theme": THEME,
        "head": build_head(),
        "height": INLINE_HEIGHT,
        "auth_message": render_login_message(),
        "favicon_path": ASSETS / "page" / "icon.svg",
        "footer_links": [],
        "prevent_thread_lock": True,
        "quiet": True,
        "ssr_mode": False,
        "num_workers": 0,  # Their uploads would bypass RequestMiddleware.
        "run_history": False,
        "mcp_server": False,
        "enable_monitoring": False,
        "state_session_capacity": 1000,
        # The number of API calls that Gradio passes on at once. They wait in our queue instead.
        "max_threads": 2 * MAX_JOBS,
    }


def _bypass_proxy(host: str) -> contextlib.AbstractContextManager[object]:
    """Gradio checks itself over HTTP, which must skip any proxy. Its tunnel may need one."""
    return patch.dict(os.environ, no_proxy=f"localhost,{host.strip('[]')}")


@contextlib.contextmanager
def _override_gradio_settings() -> Iterator[None]:
    # Gradio probes each port with an IPv4 socket bound to LOCALHOST_NAME, whatever the host is.
    with (
        patch.object(http_server, "LOCALHOST_NAME", "127.0.0.1"),
        patch.dict(os.environ, LAUNCH_ENVIRONMENT),
    ):
        yield


@contextlib.contextmanager
def _run_periodic_cleanup(api_directory: Path, services: Services) -> Iterator[None]:
    """During the block, periodically remove expired files, uploads and suspended runs."""
    stopped = threading.Event()

    def run_cleanup_loop() -> None:
        while not stopped.wait(CLEANUP_INTERVAL_SECONDS):
            remove_old_files(api_directory, time.time() - TTL_SECONDS)
            services.images.expire_uploads()
            services.scenes.expire_suspended_runs()

    threading.Thread(target=run_cleanup_loop, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def remove_old_files(directory: Path, before: float) -> None:
    """Remove the files modified before `before`. Gradio's cleanup misses incomplete uploads."""
    for path in sorted(directory.rglob("*"), reverse=True):
        with contextlib.suppress(OSError):  # Still in use, or not yet empty.
            if path.stat().st_mtime < before:
                path.rmdir() if path.is_dir() else path.unlink()


def _parse_login(auth: object) -> tuple[str, str] | None:
    if auth is None:
        return None
    if isinstance(auth, tuple) and len(auth) == 2:  # Gradio's format.
        name, password = map(str, auth)
    else:
        name, _, password = auth.partition(":") if isinstance(auth, str) else ("", "", "")
    if not name.strip() or not password:
        raise InputError("auth")
    return name.strip(), password


def _forward_sighup() -> None:
    """Treat SIGHUP (a closed terminal) as SIGTERM, unless `nohup` has set it to be ignored."""

    def raise_sigterm(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The shell and the kernel each send one.
        signal.raise_signal(signal.SIGTERM)

    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, raise_sigterm)


def serve_app(device: str | None, extra_models: Sequence[str], **app_options: Any) -> None:
    """Serve until KeyboardInterrupt. `app_options` are arguments of `App`."""
    _forward_sighup()
    app = App(Services(device, extra_models), **app_options)
    with app, contextlib.suppress(KeyboardInterrupt):
        app.print_addresses("page.serving")
        while True:
            time.sleep(SIGNAL_POLL_SECONDS)
