"""The URL at which other computers reach this server, and links that use it."""

import contextlib
import ipaddress
import os
import socket
from urllib.parse import urlsplit

import segno

from explorer.errors import InputError

PROBE_ADDRESS = ("192.0.2.1", 9)  # An address that is reserved for examples.
IPV6_EXAMPLE_ADDRESS = ("2001:db8::1", 9)


def format_url_host(host: str) -> str:
    """Return `host` as a URL spells it: an IPv6 address goes in brackets."""
    return f"[{host.strip('[]')}]" if ":" in host else host


def check_host(host: str) -> None:
    """Raise InputError if `host` cannot be bound. Gradio would try 100 ports for 5 s each."""
    try:
        family, *_, address = min(socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM))
        with socket.socket(family) as probe:
            probe.bind(address)
    except (OSError, UnicodeError) as error:
        raise InputError("invalid_host", host=host) from error


def normalize_root_path(root_path: object) -> str:
    """Return "", "/sub-path" or a full URL, with no trailing slash, as Gradio requires."""
    if isinstance(root_path, str) and not {"?", "#"} & set(root_path):
        if "://" not in root_path:
            return f"/{root_path.strip('/')}".rstrip("/")
        with contextlib.suppress(ValueError):
            parts = urlsplit(root_path)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return parts.geturl().rstrip("/")
    raise InputError("invalid_root_path", root_path=root_path)


def get_proxy_url(root_path: str) -> str | None:
    """Return the public URL that `root_path` or a Hugging Face Space states, if either does."""
    if hostname := urlsplit(root_path).hostname:
        return None if _is_local(hostname) else f"{root_path}/"
    space_host = os.environ.get("SPACE_HOST", "").partition(",")[0]
    return f"https://{space_host}/" if space_host else None


def get_network_url(host: str, local_url: str) -> str | None:
    """Return the URL of a server that listens on `host`, or None if that is loopback."""
    if host.strip("[]") in ("0.0.0.0", "::"):  # asyncio binds "::" for IPv6 only.
        host = _get_local_address(socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = urlsplit(local_url).port
    return None if _is_local(host) else f"http://{format_url_host(host)}:{port}/"


def _get_local_address(family: socket.AddressFamily) -> str:
    """Return the local address of the default route. A UDP connect sends no packet."""
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(IPV6_EXAMPLE_ADDRESS if family == socket.AF_INET6 else PROBE_ADDRESS)
        return probe.getsockname()[0]
    return socket.gethostname()  # There is no default route.


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def create_public_link(link: object, public_url: str | None) -> dict[str, str | None]:
    """Return `link` at the public URL, and its QR code, which is None for a loopback link."""
    try:
        link, parts = str(link), urlsplit(str(link))
    except ValueError as error:
        raise InputError("settings") from error
    if _is_local(parts.hostname or "localhost"):
        if not public_url:
            return {"link": link, "qr": None}
        link = f"{public_url.rstrip('/')}/#{parts.fragment}"
    try:
        return {"link": link, "qr": segno.make_qr(link).svg_data_uri(light="#fff", omitsize=True)}
    except ValueError:  # A long drawing does not fit.
        return {"link": link, "qr": None}


def print_qr(url: str) -> None:
    with contextlib.suppress(UnicodeEncodeError):  # Some code pages lack block characters.
        segno.make_qr(url).terminal(compact=True)
