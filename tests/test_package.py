import os
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def run_python(program, **options):
    return subprocess.check_output([sys.executable, "-c", program], text=True, **options).strip()


def test_sampling_imports_no_web_or_hub_package():
    program = """
import sys, explorer as ex, explorer.cli
ex.sample(ex.load_model("photo"), steps=1)
print({"gradio", "plotly", "diffusers", "huggingface_hub"} & set(sys.modules))
"""
    assert run_python(program, cwd=ROOT) == "set()"


def test_make_gpu_needs_no_web_package_and_no_pytest_plugin():
    program = """
import os, sys
os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
sys.modules |= dict.fromkeys(["gradio", "starlette", "plotly", "playwright", "hypothesis", "scipy"])
import pytest
from benchmarks import gpu
sys.exit(pytest.main([*gpu.PYTEST_OPTIONS, *gpu.TEST_FILES, "--collect-only"]))
"""
    assert "test_float32_is_not_rounded_to_tf32" in run_python(program, cwd=ROOT)


def test_wheel_serves_app_from_any_directory_without_external_requests(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    program = """
import sys
from importlib.metadata import entry_points
from urllib.request import urlopen

hosts = set()

def record_external_host(event, args):
    host = args[0] if event == "socket.getaddrinfo" else None
    host = args[1][0] if event == "socket.connect" else host
    if host not in (None, "127.0.0.1", "localhost"):
        hosts.add(host)
        raise OSError("Not a loopback address.")

sys.addaudithook(record_external_host)
assert callable(entry_points(group="console_scripts")["ddpm-explorer"].load())
import explorer
from explorer.scene.sending import End
from explorer.scene.wire import encode_message
from explorer.server.app import run_server
from explorer.server.services import Services

with run_server(Services("cpu")) as address:
    assert b"DDPM Explorer" in urlopen(address).read()
    assert b"class Player" in urlopen(address + "explorer/assets/player/player.js").read()
    for body in (b'{"steps": 1}', b'{"steps": 1, "source": "noise"}'):
        scene = urlopen(address + "explorer/scenes/reverse", body).read()
        assert scene.endswith(encode_message(End()))
print(explorer.__file__, hosts, "diffusers" in sys.modules)
"""
    output = run_python(
        program, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    )
    assert output == f"{tmp_path / 'site' / 'explorer' / '__init__.py'} set() False"
