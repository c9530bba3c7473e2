"""Hosts, root paths, Gradio's variables, the login, and the removal of temporary files."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from gradio import http_server

import explorer as ex
from explorer.server import addresses, temporary_files
from explorer.server import app as server
from explorer.server.app import App
from explorer.server.services import Services

ROOT = Path(__file__).parent.parent.parent
CREDENTIALS = {"username": "class", "password": "secret"}


def create_client(url):
    return httpx.Client(base_url=url, trust_env=False, timeout=60)


@pytest.fixture(scope="module")
def login_url():
    model = ex.wrap(lambda x, t: 0 * x, "v", (1, 4, 4))
    with App(Services("cpu", {"unpublished": model}), auth="class:secret") as app:
        yield app.url


def test_no_response_names_a_model_before_the_login(login_url):
    paths = ("explorer/page-data", "config", "")
    with create_client(login_url) as member, create_client(login_url) as anonymous:
        member.post("login", data=CREDENTIALS)
        assert all("unpublished" in member.get(path).text for path in paths)  # Fills the cache.
        responses = [anonymous.get(path) for path in paths]
    assert [response.status_code for response in responses] == [401, 401, 200]
    assert not any("unpublished" in response.text for response in responses)
    assert "page-data" not in responses[-1].text


def test_logout_over_plain_http_revokes_one_token(login_url):
    with create_client(login_url) as first, create_client(login_url) as second:
        for client in (first, second):
            client.post("login", data=CREDENTIALS)
        cookie = {"Cookie": first.get("config").request.headers["Cookie"]}
        assert first.get("config", headers=cookie).status_code == 200
        first.get("logout")
        assert first.get("config", headers=cookie).status_code == 401
        assert second.get("config").status_code == 200


@pytest.mark.parametrize(
    ("root_path", "expected"),
    [
        ("", ""),
        ("/", ""),
        ("a/b/", "/a/b"),
        ("https://a.example", "https://a.example"),
        ("HTTP://a.example:81/diffusion/", "http://a.example:81/diffusion"),
    ],
)
def test_root_path_is_normalized(root_path, expected):
    assert addresses.normalize_root_path(root_path) == expected


@pytest.mark.parametrize("root_path", ["https://", "ftp://a/b", "http://a:b/", "/a?b", "/a#b", 3])
def test_an_invalid_root_path_is_refused(root_path):
    with pytest.raises(ex.InputError, match="--root-path"):
        addresses.normalize_root_path(root_path)


@pytest.mark.parametrize("host", ["127.0.0.1:7860", "a..b"])
def test_an_invalid_host_is_refused_before_any_port_is_tried(host, monkeypatch):
    monkeypatch.delattr(http_server, "start_server")
    with pytest.raises(ex.InputError, match="--host must be"):
        App(Services("cpu"), host=host)


def test_a_space_serves_and_announces_its_public_url(monkeypatch, capsys):
    monkeypatch.setenv("SYSTEM", "spaces")
    monkeypatch.setenv("SPACE_ID", "owner/name")
    monkeypatch.setenv("SPACE_HOST", "owner-name.example")
    monkeypatch.setattr(http_server, "watchfn_spaces", lambda _: None)  # Needs a Space's package.
    proxy_headers = {"X-Forwarded-Host": "owner-name.example", "X-Forwarded-Proto": "https"}
    with App(Services("cpu")) as app, create_client(app.url) as client:
        app.print_addresses("page.serving")
        config = client.get("config", headers=proxy_headers).json()
    assert (config["space_id"], config["root"]) == ("owner/name", "https://owner-name.example")
    assert "Other devices can open https://owner-name.example/\n" in capsys.readouterr().out


def test_the_documented_dockerfile_has_the_projects_python_version():
    python_version = (ROOT / ".python-version").read_text("utf-8").strip()
    assert f"FROM python:{python_version}-" in (ROOT / "docs/classroom.md").read_text("utf-8")


def test_a_root_url_is_the_public_url_and_other_variables_have_no_effect(
    monkeypatch, image_file, capsys
):
    monkeypatch.setenv("GRADIO_DEBUG", "1")
    monkeypatch.setenv("GRADIO_MCP_SERVER", "True")
    monkeypatch.setenv("GRADIO_ALLOWED_PATHS", str(image_file.parent))
    monkeypatch.setattr("gradio.Blocks.block_thread", lambda _: pytest.fail("launch blocks"))
    root_url = "https://a.example/diffusion"
    with App(Services("cpu"), root_path=f"{root_url}/") as app, create_client(app.url) as client:
        app.print_addresses("page.serving")
        assert f"Other devices can open {root_url}/\n" in capsys.readouterr().out
        config = client.get("config").json()
        assert (config["root"], config["mcp_server"]) == (root_url, False)
        assert f'"root":"{root_url}"' in client.get("").text
        assert "class Player" in client.get("explorer/assets/player/player.js").text
        assert client.get(f"gradio_api/file={image_file}").status_code == 403
    assert os.environ["GRADIO_DEBUG"] == "1"


@pytest.mark.parametrize(("host", "variable"), [("::1", "127.0.0.1"), (None, "::1")])
def test_it_listens_on_ipv6(host, variable, monkeypatch):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("IPv6 loopback is unavailable.")
    monkeypatch.setattr(http_server, "LOCALHOST_NAME", variable)  # GRADIO_SERVER_NAME.
    with App(Services("cpu"), host=host) as app, create_client(app.url) as client:
        assert app.url.startswith("http://[::1]:")
        assert client.get("config").json()["root"] == app.url.rstrip("/")


def test_a_start_removes_only_the_directories_of_killed_servers(tmp_path, monkeypatch):
    monkeypatch.setattr(temporary_files, "USERS_TEMP_DIR", str(tmp_path))
    (checkout := tmp_path / "ddpm-explorer-checkout").mkdir()
    script = """
from explorer.server.temporary_files import use_private_directory
with use_private_directory() as directory:
    (directory / "photo.jpg").touch()
    print(directory, flush=True)
    input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=ROOT,
        env=os.environ | {"GRADIO_TEMP_DIR": str(tmp_path)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        upload = Path(process.stdout.readline().strip(), "photo.jpg")
        with temporary_files.use_private_directory():
            assert upload.exists()
        process.kill()
    with temporary_files.use_private_directory() as first, temporary_files.use_private_directory():
        assert not upload.exists()
        assert first.exists()
    assert list(tmp_path.iterdir()) == [checkout]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGHUP.")
def test_closing_the_terminal_removes_the_uploads(tmp_path, image_file):
    (temp_directory := tmp_path / "temp").mkdir()
    controller, terminal = os.openpty()
    script = "import os; os.login_tty(0); from explorer.cli import main; main()"
    with subprocess.Popen(
        [sys.executable, "-c", script, "--device", "cpu"],
        cwd=ROOT,
        env=os.environ | {"GRADIO_TEMP_DIR": str(temp_directory)},
        stdin=terminal,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        try:
            os.close(terminal)
            with open(controller, encoding="utf-8") as output:
                words = (word for line in output for word in line.split())
                with create_client(next(w for w in words if w.startswith("http://"))) as client:
                    files = {"files": ("photo.png", image_file.read_bytes())}
                    [upload] = client.post("gradio_api/upload", files=files).json()
                assert Path(upload).is_relative_to(temp_directory)
            process.wait(60)
        finally:
            process.kill()
    assert not list(temp_directory.glob("ddpm-explorer-*"))


@pytest.mark.skipif(os.name == "nt", reason="Windows has no SIGHUP.")
def test_sighup_stays_ignored_under_nohup():
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    server._forward_sighup()
    assert signal.signal(signal.SIGHUP, previous_handler) == signal.SIG_IGN
