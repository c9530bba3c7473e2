"""ex.launch, models in files, and sharing. The tunnel is a stand-in, which connects nowhere."""

import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import Future
from pathlib import Path

import httpx
import pytest
import torch
from gradio import networking, tunneling, utils

import explorer as ex
from explorer.server.registry import ModelRegistry
from explorer.server.sharing import is_shared_by_default
from explorer.views.catalogue import VIEWS
from scripts.scenes import decode_messages

ROOT = Path(__file__).parent.parent.parent
MY_FILE = """
import explorer as ex
from sizes import SHAPE

net = lambda x, t: 0 * x
mine, dots = ex.wrap(net, "v", SHAPE), ex.wrap(net, "v", (2,))
if __name__ == "__main__":
    raise SystemExit("This would train.")
"""


@pytest.fixture
def my_file(tmp_path):
    (tmp_path / "sizes.py").write_text("SHAPE = (1, 4, 4)")
    (tmp_path / "random.py").write_text(MY_FILE)
    return tmp_path / "random.py"


def read_first_message(client, view, **settings):
    with client.stream("POST", f"explorer/scenes/{view}", json=settings) as response:
        return decode_messages(next(response.iter_bytes(200_000)))[0]


def test_a_views_code_loads_the_users_model_from_the_working_directory(my_file, monkeypatch):
    monkeypatch.chdir(my_file.parent)
    shutil.copytree(ROOT / "checkpoints/fashion", "runs/fashion")
    sources = ["random.py:mine", f"{my_file}:dots", "runs/fashion"]
    models = ModelRegistry(torch.device("cpu"), sources)
    for view, settings, shape in [
        ("reverse", {"model": "mine", "source": "own", "steps": 1}, (1, 4, 4)),
        ("reverse", {"model": "fashion-2", "source": "own", "steps": 1}, (1, 28, 28)),
        *((view, {"denoiser": "dots"}, (2,)) for view in ("particles", "paths", "langevin")),
    ]:
        scene = next(
            VIEWS[view].stream_scene(
                VIEWS[view].parse_settings(settings), models.create_resources(None)
            )
        )
        lines = scene.code.splitlines()
        made = next(i for i, line in enumerate(lines) if line.startswith("model = "))
        exec("\n".join(lines[: made + 1]), names := {})
        assert names["model"].sample_shape == shape


def test_the_code_contains_no_parent_directory_of_the_operator(my_file, monkeypatch):
    shutil.copytree(ROOT / "checkpoints/fashion", my_file.parent / "runs/fashion")
    monkeypatch.chdir(my_file.parent)
    models = ModelRegistry(torch.device("cpu"), [])
    for source, expected in [
        ("runs/fashion", "./runs/fashion"),  # Without ./, a visitor's Python would ask the hub.
        (my_file.parent / "runs/fashion", "./fashion"),  # Without ./, the bundled model.
        (f"../{my_file.parent.name}/runs/fashion/", "./fashion"),
        (f"{my_file}:mine", "random.py:mine"),
    ]:
        assert (
            models.get_model_code(models.register_source(source)) == f'ex.load_model("{expected}")'
        )


@pytest.mark.parametrize(
    ("cause", "expected_key"),
    [
        (PermissionError(13, "Permission denied", "/home/operator/.cache"), "unexpected"),
        (PermissionError(13, "Permission denied", r"C:\Users\operator"), "unexpected"),
        (OSError("Error 500 for https://hub.invalid/google/ddpm"), "download_failed"),
    ],
)
def test_a_download_error_shows_visitors_no_path(cause, expected_key, monkeypatch, caplog):
    def fail_download(name, progress):
        raise ex.InputError("download_failed", name=name, cause=cause)

    monkeypatch.setattr("explorer.server.registry.read_model", fail_download)
    models = ModelRegistry(torch.device("cpu"), [])
    models._downloads["cifar10"] = Future()
    models._download_model("cifar10")
    with pytest.raises(ex.InputError) as raised:
        models.get_model("cifar10")
    assert raised.value.key == expected_key
    assert ("operator" in caplog.text) == (expected_key == "unexpected")


@pytest.mark.parametrize(
    ("ending", "says"),
    [("", "my_file.py:name"), (":net", r"ex\.wrap.*function"), (":no", "called no")],
)
def test_a_file_without_such_a_model_is_named(my_file, ending, says):
    with pytest.raises(ex.InputError, match=says):
        ex.load_model(f"{my_file}{ending}")


@pytest.mark.parametrize("where", ["variable", "colab", "kaggle", "home"])
def test_it_shares_where_gradio_would(monkeypatch, where):
    monkeypatch.setenv("GRADIO_SHARE", str(where == "variable"))
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive" if where == "kaggle" else "")
    monkeypatch.setattr(utils, "colab_check", lambda: where == "colab")
    assert is_shared_by_default() == (where != "home")


@pytest.mark.skipif(os.name == "nt", reason="The stand-in is a shell script.")
def test_a_shared_app_has_a_login_serves_the_models_and_takes_its_tunnel_down(
    my_file, monkeypatch, capsys
):
    client = my_file.with_name("frpc")
    client.write_text(
        "#!/bin/sh\necho 'start proxy success: http://stand-in.invalid'\nexec sleep 600"
    )
    client.chmod(0o700)
    monkeypatch.setattr(tunneling, "BINARY_PATH", str(client))
    monkeypatch.setattr(networking, "GRADIO_SHARE_SERVER_ADDRESS", "127.0.0.1:9")
    monkeypatch.setenv("GRADIO_SHARE", "True")
    monkeypatch.delenv("DDPM_EXPLORER_AUTH", raising=False)
    models = {"my net": ex.load_model(f"{my_file}:mine"), "dots": ex.shape("moons")}
    with (
        ex.launch(models, device="cpu", inline=False) as app,
        httpx.Client(base_url=app.url, trust_env=False, timeout=60) as visitor,
    ):
        tunnel, (name, password) = tunneling.CURRENT_TUNNELS[-1].proc, app.login
        assert app.share_url == "https://stand-in.invalid"
        assert password in capsys.readouterr().out
        assert visitor.post("explorer/scenes/forward", json={}).status_code == 401
        visitor.post("login", data={"username": name, "password": password}).raise_for_status()
        assert (
            "model = my_net"
            in read_first_message(visitor, "reverse", model="my net", steps=1)["code"]
        )
        assert "model = dots" in read_first_message(visitor, "langevin", denoiser="dots")["code"]
        assert read_first_message(visitor, "reverse", model="dots")["cause"] == "model_of_points"
        assert "The exact one" in visitor.get("config").text
        # Only the command line and Python may name code.
        assert read_first_message(visitor, "reverse", model=f"{my_file}:mine")["cause"] == "choice"
        assert read_first_message(visitor, "paths", denoiser=f"{my_file}:dots")["cause"] == "choice"
    assert tunnel.wait(10) is not None
    with pytest.raises(httpx.ConnectError):
        httpx.get(app.url, trust_env=False)


def test_the_command_obeys_gradios_variables_and_serves_a_file(my_file):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = {"SERVER_NAME": "localhost", "SERVER_PORT": port, "ROOT_PATH": "/class"}
    variables |= {"TEMP_DIR": (temp := my_file.parent / "temp"), "SHARE": False}
    environment = os.environ | {f"GRADIO_{name}": str(v) for name, v in variables.items()}
    command = [sys.executable, ROOT / "app.py", "--device", "cpu", "--model", f"{my_file}:mine"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = f"http://localhost:{port}/"
            assert address in server.stdout.readline()
            with httpx.Client(base_url=address, trust_env=False, timeout=60) as visitor:
                assert visitor.get("config").json()["root"].endswith("/class")
                assert (
                    read_first_message(visitor, "reverse", model="mine", steps=1)["kind"] == "Scene"
                )
            assert len(list(temp.glob("ddpm-*"))) == 1
        finally:
            server.terminate()
    assert not list(temp.glob("ddpm-*"))
