"""Downloads, from a mock hub on loopback."""

import hashlib
import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

import explorer as ex
from explorer.models.loaders import hub as client
from tests.models.loaders.test_pipeline import edit_json, save_tiny_pipeline
from tests.models.loaders.test_stable_diffusion import save_tiny_stable_diffusion


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        if hub.state == "silent":
            hub.closing.wait(30)
        elif hub.state == "portal":
            self.send_content(200, b"<html>Log in to the campus Wi-Fi</html>")
        elif isinstance(hub.state, int):
            self.send_content(hub.state, b"", **hub.error_headers)
        elif self.path.startswith("/api/models/"):
            files = (path for path in hub.directory.rglob("*") if path.is_file())
            names = [
                {
                    "rfilename": path.relative_to(hub.directory).as_posix(),
                    "size": path.stat().st_size,
                }
                for path in files
            ]
            self.send_content(
                200, json.dumps({"id": "a/b", "sha": hub.commit, "siblings": names}).encode()
            )
        elif hub.state == "no weights" and self.path.endswith(".safetensors"):
            self.send_content(403, b"")
        elif hub.state == "gated":
            self.send_content(401, b"", **{"X-Error-Code": "GatedRepo"})
        else:
            content = (hub.directory / self.path.split("/", 5)[5]).read_bytes()
            tags = {"X-Repo-Commit": hub.commit, "ETag": hashlib.sha256(content).hexdigest()}
            self.send_content(200, content, **tags)

    do_HEAD = do_GET

    def send_content(self, status, content, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """It serves its `directory` under any name. `state` may be "silent", "portal" or a status."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as hub:
        hub.directory, hub.commit, hub.state = tmp_path / "repository", "a" * 40, "available"
        hub.requests, hub.error_headers, hub.closing = [], {}, threading.Event()
        hub.pipeline = save_tiny_pipeline(hub.directory, prediction_type="sample")
        address, constants = f"http://127.0.0.1:{hub.server_port}", huggingface_hub.constants
        files = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", files)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.closing.set()
        hub.shutdown()


def inject_failure(hub, state, monkeypatch):
    hub.state = state
    if state == "silent":
        monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0.2)


def load_and_predict(name, **options):
    return ex.load_model(name, "cpu", **options).predict_x0(torch.ones(1, 3, 8, 8), 300)


@pytest.mark.parametrize("state", ["silent", "portal", 503])
def test_cached_model_loads_despite_hub_failures(hub, monkeypatch, state):
    first = load_and_predict("cifar10")
    load_and_predict("someone/model")
    inject_failure(hub, state, monkeypatch)
    hub.requests.clear()
    assert torch.equal(load_and_predict("cifar10"), first)
    assert not hub.requests
    assert torch.equal(load_and_predict("someone/model"), first)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("silent", "timed out"),
        ("portal", "Wi-Fi login page"),
        (511, "Wi-Fi login page"),
        (503, "try again later"),
        (404, "no public model"),
    ],
)
def test_failed_download_names_its_cause_and_a_retry_succeeds(hub, monkeypatch, state, message):
    hub.error_headers = {"X-Error-Code": "RepoNotFound"} if state == 404 else {}
    with monkeypatch.context() as patch:
        inject_failure(hub, state, patch)
        with pytest.raises(ex.InputError, match=message):
            load_and_predict("cifar10")
    hub.state = "available"
    assert torch.equal(load_and_predict("cifar10"), load_and_predict(hub.directory))


def test_closed_port_and_unwritable_cache_raise_distinct_errors(hub, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(ex.InputError, match=r"could not be downloaded.*cache"):
        load_and_predict("cifar10")
    hub.shutdown()
    hub.server_close()
    with pytest.raises(ex.InputError, match="cannot be reached"):
        load_and_predict("cifar10")


def test_newer_commit_is_downloaded(hub):
    before = load_and_predict("someone/model")
    hub.pipeline.unet.conv_out.bias.data += 1
    hub.pipeline.save_pretrained(hub.directory)
    hub.commit = "b" * 40
    torch.testing.assert_close(load_and_predict("someone/model"), before + 1)


@pytest.mark.parametrize("with_full", [False, True])
def test_only_the_configs_and_the_best_weights_are_fetched(hub, with_full):
    (hub.directory / "unet" / "diffusion_pytorch_model.safetensors").unlink()
    (hub.directory / "unet" / "custom.py").touch()
    if with_full:
        hub.pipeline.save_pretrained(hub.directory, safe_serialization=False)
    hub.pipeline.to(torch.float16).save_pretrained(hub.directory, variant="fp16")
    progress_counts = []
    assert torch.equal(
        load_and_predict("someone/model", progress=lambda *n: progress_counts.append(n)),
        load_and_predict(hub.directory),
    )
    best = "diffusion_pytorch_model" + (".bin" if with_full else ".fp16.safetensors")
    files = {path.split("/")[-1] for path in hub.requests if "/resolve/" in path}
    assert {name for name in files if not name.endswith(".json")} == {best}
    assert progress_counts[-1] == ((hub.directory / "unet" / best).stat().st_size,) * 2


@pytest.mark.parametrize("failure", ["no weights", "unsupported"])
def test_a_failed_update_keeps_the_cached_copy(hub, failure):
    expected = load_and_predict("someone/model")
    hub.pipeline.unet.conv_out.bias.data += 1
    hub.pipeline.save_pretrained(hub.directory)
    hub.commit, hub.state = "b" * 40, failure
    if failure == "unsupported":
        edit_json(hub.directory / "unet" / "config.json", sample_size=9)
    assert torch.equal(load_and_predict("someone/model"), expected)
    hub.state = 503
    assert torch.equal(load_and_predict("someone/model"), expected)


def test_a_gated_repository_is_named_as_gated(hub):
    hub.state = "gated"
    with pytest.raises(ex.InputError, match=r"gated.*HF_TOKEN"):
        load_and_predict("someone/model")


def test_sharded_weights_are_fetched_and_cached(hub):
    expected, counts = load_and_predict(hub.directory), []
    (hub.directory / "unet" / "diffusion_pytorch_model.safetensors").unlink()
    hub.pipeline.unet.save_pretrained(hub.directory / "unet", max_shard_size="50KB")
    assert torch.equal(
        load_and_predict("someone/model", progress=lambda *n: counts.append(n)), expected
    )
    total = sum(path.stat().st_size for path in (hub.directory / "unet").glob("*-of-*"))
    assert counts == sorted(counts)
    assert counts[-1] == (total, total)
    hub.state = 503
    assert torch.equal(load_and_predict("someone/model"), expected)


def test_stable_diffusion_loads_by_hub_id_and_then_from_the_cache(hub):
    def generate_image(name, **options):
        model = ex.load_model(name, "cpu", **options).given("a fox", negative="blurry")
        assert model.data_space.has_safety_checker
        return model.decode(ex.sample(model, steps=2).result)

    shutil.rmtree(hub.directory)
    pipeline = save_tiny_stable_diffusion(hub.directory, threshold=2.0)
    total_bytes = sum(path.stat().st_size for path in hub.directory.rglob("*.safetensors"))
    pipeline.to(torch.float16).save_pretrained(hub.directory, variant="fp16")
    for name in ("v1-5-pruned.safetensors", "text_encoder/custom.py"):
        (hub.directory / name).touch()
    expected, byte_counts = generate_image(hub.directory), []
    actual = generate_image("someone/model", progress=lambda *counts: byte_counts.append(counts))
    assert expected.std() > 0.05
    assert torch.equal(actual, expected)
    assert byte_counts[-1] == (total_bytes, total_bytes)
    assert not [path for path in hub.requests if re.search(r"fp16|pruned|\.py$", path)]
    hub.state = 503
    assert torch.equal(generate_image("someone/model"), expected)


def test_a_pipeline_is_refused_before_its_weights_are_fetched(hub):
    edit_json(hub.directory / "unet" / "config.json", sample_size=9)
    with pytest.raises(ex.InputError, match="multiples of 2"):
        load_and_predict("someone/model")
    assert not [path for path in hub.requests if "diffusion_pytorch_model" in path]


def test_xet_byte_counts_merge_into_one_monotonic_progress_bar():
    progress_counts = []
    options = {"reconstruction_desc": "weights", "total": 100, "log_level": 0}
    bar = client._create_progress_bar_class(
        lambda done, total: progress_counts.append((done, total))
    )
    with XetDownloadProgressReporter(tqdm_class=bar, **options) as reporter:
        assert reporter.transfer_bar is reporter.reconstruction_bar
        for received, written in [(30, 0), (60, 40), (80, 100)]:  # The transfer is compressed.
            counts = {"total_transfer_bytes_completed": received, "total_bytes_completed": written}
            rates = dict.fromkeys([name.replace("ed", "ion_rate") for name in counts], 1.0)
            reporter.update_progress(SimpleNamespace(total_bytes=100, **counts, **rates))
    assert progress_counts == sorted(progress_counts)
    assert set(progress_counts) >= {(30, 100), (60, 100), (100, 100)}
