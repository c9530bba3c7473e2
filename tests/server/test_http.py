import errno
import math
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock
from urllib.parse import urlsplit

import httpx
import pytest
import torch
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image
from torch.nn import functional as F

import explorer as ex
from explorer.core.data_space import LatentSpace
from explorer.core.model import DefaultSampler
from explorer.images import make_image_grid
from explorer.models.adapter import ImageModelAdapter
from explorer.server.app import remove_old_files, run_server
from explorer.server.scene_cache import SceneCache
from explorer.server.services import Services
from scripts.scenes import decode_messages
from tests.browser.driving import wait_until

get, post = partial(httpx.get, timeout=60), partial(httpx.post, timeout=60)


@pytest.fixture(scope="module")
def client(server, tmp_path_factory):
    directory = tmp_path_factory.mktemp("downloads")
    client = Client(server[0], verbose=False, download_files=directory, analytics_enabled=False)
    yield client
    client.close()


def read_bytes(path):
    with open(path, "rb") as file:
        return file.read()


def test_released_parameters_keep_their_positions(client):
    endpoints = client.view_api(return_format="dict")["named_endpoints"]
    assert set(endpoints) == {"/denoise", "/sample", "/edit", "/inpaint"}
    for endpoint, expected in {
        "/denoise": "image t steps sampler seed schedule model size",
        "/sample": "model sampler steps n seed schedule words guidance",
    }.items():
        names = [parameter["parameter_name"] for parameter in endpoints[endpoint]["parameters"]]
        assert " ".join(names[:8]) == expected


def test_denoise_returns_what_python_computes(server, client, image_file):
    model = server[1].models.get_model("photo")
    path = client.predict(
        image=handle_file(image_file), t=200, steps=5, sampler="ddpm", seed=3, api_name="/denoise"
    )
    x_t = ex.add_noise(ex.load_image(image_file)[None], 200, model.schedule, seed=3)
    assert read_bytes(path) == ex.png_bytes(
        ex.sample(model, "ddpm", steps=5, x=x_t, t=200, seed=3).result[0]
    )


def test_sample_returns_what_python_computes(server, client):
    path = client.predict(sampler="dpm++2m", steps=6, n=4, api_name="/sample")
    run = ex.sample(server[1].models.get_model("fashion"), "dpm++2m", steps=6, n=4)
    assert read_bytes(path) == ex.png_bytes(make_image_grid(run.result, 2))


@pytest.mark.parametrize("words", [["red hair", "glasses"], "red hair, glasses"])
def test_sample_takes_words(server, client, words):
    path = client.predict(words=words, guidance=3, steps=2, n=1, api_name="/sample")
    conditioned = server[1].models.get_model("faces").given("red hair", "glasses", guidance=3)
    assert read_bytes(path) == ex.png_bytes(ex.sample(conditioned, steps=2).result[0])
    with pytest.raises(AppError, match="Choose from: black hair"):
        client.predict(words=["green hair"], api_name="/sample")


def test_sample_takes_a_negative_prompt(server, client):
    path = client.predict(words="glasses", negative=["beard"], steps=2, n=1, api_name="/sample")
    model = server[1].models.get_model("faces").given("glasses", negative=["beard"])
    assert read_bytes(path) == ex.png_bytes(ex.sample(model, steps=2).result)


def test_free_text_reaches_the_model_with_its_commas(server, client, monkeypatch):
    fashion = server[1].models.get_model("fashion")
    monkeypatch.setattr(fashion, "conditioning", SimpleNamespace(accepts_text=True))
    monkeypatch.setattr(fashion, "given", given := Mock(return_value=fashion))
    prompts = {"words": "a fox, red,on snow", "negative": "blurry, dark"}
    client.predict(model="fashion", sampler="unipc", steps=3, n=1, api_name="/sample", **prompts)
    given.assert_called_once_with(prompts["words"], guidance=2, negative=prompts["negative"])


def test_a_latent_model_runs_its_default_sampler_and_returns_images(server, client, monkeypatch):
    model = ImageModelAdapter(ex.wrap(lambda x, t: x / 2, "eps", (3, 4, 4)))
    model.data_space = LatentSpace(
        (3, 4, 4), (3, 8, 8), partial(F.avg_pool2d, kernel_size=2), lambda z: z.tile(2, 2).tanh()
    )
    model.default_sampler = DefaultSampler("ddim", eta=1.0, steps=3)
    monkeypatch.setattr(server[1].models, "get_model", {"latent": model}.get)
    for arguments, expected in (
        ({}, ex.sample(model, "ddim", eta=1.0, steps=3)),
        ({"sampler": "ddim"}, ex.sample(model, "ddim", steps=50)),
    ):
        path = client.predict(model="latent", n=1, api_name="/sample", **arguments)
        assert read_bytes(path) == ex.png_bytes(model.decode(expected.result))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"t": 5000}, "t must be"),
        ({"steps": 2.5}, "steps must be .* 2.5"),
        ({"sampler": "<i>"}, "&lt;i&gt;"),
        ({"model": "/etc"}, "Invalid model"),
    ],
)
def test_bad_settings_name_the_cause(client, image_file, settings, cause):
    with pytest.raises(AppError, match=cause):
        client.predict(image=handle_file(image_file), api_name="/denoise", **settings)


def test_a_bad_file_names_the_cause(client):
    with pytest.raises(AppError, match="not an image"):
        client.predict(image=handle_file(__file__), api_name="/denoise")


def test_many_calls_wait_in_the_shared_queue_and_keep_their_uploads(
    server, client, image_file, paused_worker
):
    arguments = {"image": handle_file(image_file), "steps": 1, "size": 16, "api_name": "/denoise"}
    calls = [client.submit(**arguments) for _ in range(25)]
    other_client = Client(
        server[0], verbose=False, download_files=image_file.parent, analytics_enabled=False
    )
    calls += [other_client.submit(**arguments) for _ in range(25)]
    wait_until(lambda: len(server[1].jobs) == 50)  # Gradio's own default would pass on 40.
    remove_old_files(Path(os.environ["GRADIO_TEMP_DIR"]), before=math.inf)
    paused_worker.set()
    assert len({read_bytes(call.result()) for call in calls}) == 1
    other_client.close()


def test_an_expired_upload_is_reported_without_its_path(server, image_file):
    files = {"files": ("expired.png", image_file.read_bytes())}
    [path] = post(f"{server[0]}gradio_api/upload", files=files).json()
    os.remove(path)
    upload = {"path": path, "meta": {"_type": "gradio.FileData"}}
    body = {"data": [upload, 9, 1, "ddim", 0, "linear", "photo", 64]}
    event_id = post(f"{server[0]}gradio_api/call/denoise", json=body).json()["event_id"]
    response = get(f"{server[0]}gradio_api/call/denoise/{event_id}").text
    assert "Upload it again" in response
    assert "expired.png" not in response


def load_face():
    return ex.fit_image(ex.load_image(ex.example_file("face-1")), (3, 96, 96))[None]


def test_edit_returns_what_python_computes(server, client):
    faces = server[1].models.get_model("faces")
    x0, target = load_face(), faces.given("glasses", guidance=3)
    arguments = {"image": handle_file(ex.example_file("face-1")), "api_name": "/edit"}
    arguments |= {"words": "glasses", "guidance": 3, "t": 500, "steps": 2, "seed": 4}
    inverted = ex.invert(faces.given("beard", guidance=1), x0, t=500, steps=2).result
    noised = ex.add_noise(x0, 500, faces.schedule, seed=4)
    for method, x_t in (("inversion", inverted), ("sdedit", noised)):
        path = client.predict(method=method, source_words=["beard"], **arguments)
        assert read_bytes(path) == ex.png_bytes(ex.sample(target, x=x_t, t=500, steps=2).result)


def test_inpaint_returns_what_python_computes(server, client, image_file, tmp_path):
    faces, known = server[1].models.get_model("faces"), torch.ones(96, 96, dtype=torch.bool)
    known[30:60] = False
    x0, face_file, mask_file = load_face(), tmp_path / "face.png", tmp_path / "mask.png"
    face_file.write_bytes(ex.png_bytes(x0))
    Image.fromarray(~known.numpy()).save(mask_file)
    options = {"steps": 2, "repeats": 2, "seed": 1}
    arguments = {"mask": handle_file(mask_file), "words": ["glasses"], "api_name": "/inpaint"}
    path = client.predict(image=handle_file(face_file), n=2, **options, **arguments)
    expected = ex.inpaint(faces.given("glasses"), x0.expand(2, -1, -1, -1), known, **options)
    assert read_bytes(path) == ex.png_bytes(expected)
    with pytest.raises(AppError, match="expected 75 × 50 px, got 96 × 96 px"):
        client.predict(image=handle_file(image_file), **arguments)


def test_a_full_temporary_directory_is_reported(server, client, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("tempfile.TemporaryFile", raise_disk_full)
    monkeypatch.setattr("tempfile._mkstemp_inner", raise_disk_full)
    monkeypatch.setattr("explorer.server.api.mkdtemp", raise_disk_full)
    large = bytes(2_000_000)
    for response in (
        post(f"{server[0]}explorer/pictures", content=large),
        post(f"{server[0]}gradio_api/upload", files={"files": ("photo.png", large)}),
    ):
        assert (response.status_code, "directory is full" in response.text) == (507, True)
    with pytest.raises(AppError, match="directory is full"):
        client.predict(steps=1, n=1, api_name="/sample")


def test_the_server_starts_behind_a_proxy_that_knows_no_loopback(monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", "")
    with socket.create_server(("127.0.0.1", 0)) as closed:
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
    for name, value in (("http_proxy", proxy), ("no_proxy", ""), ("NO_PROXY", "")):
        monkeypatch.setenv(name, value)
    with run_server(Services("cpu")) as address:
        assert os.environ["no_proxy"] == ""
        assert not get(f"{address}config", trust_env=False).json()["connect_heartbeat"]


def test_urls_are_refused_before_anything_is_fetched(server):
    fetched = []

    class MockHandler(BaseHTTPRequestHandler):
        def parse_request(self):
            fetched.append(self.raw_requestline)

    with HTTPServer(("127.0.0.1", 0), MockHandler) as mock:
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{mock.server_port}/cat.png"
        body = {"data": [{"path": url, "meta": {"_type": "gradio.FileData"}}], "fn_index": 0}
        responses = [get(f"{server[0]}gradio_api/{route}={url}") for route in ("file", "proxy")]
        for route in ("call/denoise", "queue/join", "call/login"):
            responses.append(post(f"{server[0]}gradio_api/{route}", json=body))
        mock.shutdown()
    assert all("fetches no URLs" in response.text for response in responses)
    assert not fetched


def test_no_other_file_is_served_or_read(server, image_file):
    for route in (
        f"gradio_api/file={image_file}",
        "gradio_api/file=app.py",
        "explorer/assets/%2e%2e/app.py",
    ):
        assert get(server[0] + route).status_code in (403, 404)
    body = {
        "data": [
            {"path": str(image_file), "meta": {"_type": "gradio.FileData"}},
            9,
            1,
            "ddim",
            0,
            "linear",
            "photo",
            64,
        ]
    }
    event = post(f"{server[0]}gradio_api/call/denoise", json=body).json()["event_id"]
    assert "event: error" in get(f"{server[0]}gradio_api/call/denoise/{event}").text


def test_a_body_of_undeclared_length_is_cut_off_too(server):
    response = post(f"{server[0]}explorer/links", content=iter([b" " * 60_000] * 2))
    assert response.status_code == 413


def test_concurrent_requests_do_not_change_a_result(server, monkeypatch):
    def request_scene(seed):
        settings = {"shape": "gaussians", "seed": seed, "steps": 10}
        with httpx.Client(base_url=server[0], timeout=60) as http_client:
            responses = [
                http_client.post(f"explorer/scenes/{view}", json=body).content
                for view, body in (("multiply", settings), ("term", {"seed": seed, "calls": 4}))
            ]
        return list(map(decode_messages, responses))

    with ThreadPoolExecutor(6) as executor:
        concurrent_results = list(executor.map(request_scene, range(6)))
    monkeypatch.setattr(
        server[1], "scenes", SceneCache(server[1].jobs)
    )  # So that it is computed again.
    assert concurrent_results[4] == request_scene(4) != concurrent_results[5]


def test_a_large_batch_gives_the_same_samples_in_parts(fashion):
    for model in (fashion, ex.shape("moons")):
        plan = ex.trajectory(model, "ddpm", n=5, steps=4)
        parts = torch.cat([part.run().result for part in plan.split(2)])
        torch.testing.assert_close(parts, plan.run().result, atol=1e-4, rtol=0)


def test_a_login_guards_the_page_and_the_api_and_shutdown_leaves_no_file(image_file, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", "")
    with (
        run_server(Services("cpu"), auth="class:se:cret") as address,
        httpx.Client(base_url=address, timeout=60) as http_client,
    ):
        directory = os.environ["GRADIO_TEMP_DIR"]
        routes = ("explorer/scenes/forward", "explorer/pictures", "gradio_api/queue/join")
        assert (
            http_client.post("login", data={"username": "class", "password": "no"}).status_code
            == 400
        )
        assert [http_client.post(route, json={}).status_code for route in routes] == [401] * 3
        http_client.post("login", data={"username": "class", "password": "se:cret"})
        assert decode_messages(http_client.post(routes[0], json={}).content)[-1]["kind"] == "End"
        client = Client(
            address,
            auth=("class", "se:cret"),
            verbose=False,
            download_files=image_file.parent,
            analytics_enabled=False,
        )
        client.predict(handle_file(image_file), steps=1, api_name="/denoise")
        client.close()
        assert os.listdir(directory)
    assert not os.path.exists(directory)


@pytest.mark.parametrize(
    "path", ["/explorer/pictures", "/gradio_api/upload", "/gradio_api/queue/join"]
)
def test_an_oversized_body_is_refused_unread(server, path):
    connection = HTTPConnection(urlsplit(server[0]).netloc, timeout=20)
    connection.request("POST", path, headers={"Content-Length": str(60_000_000)})
    assert connection.getresponse().status == 413
    connection.close()


@pytest.mark.parametrize("root_path", ["diffusion/", "/explorer"])
def test_our_routes_answer_a_proxy_that_serves_under_a_sub_path(root_path, monkeypatch):
    monkeypatch.setenv("GRADIO_TEMP_DIR", "")
    with run_server(Services("cpu"), root_path=root_path) as address:
        assert "class Player" in get(f"{address}explorer/assets/player/player.js").text
        assert get(f"{address}config").json()["root"] == address + root_path.strip("/")


def test_cleanup_removes_only_old_files(tmp_path):
    (tmp_path / "directory").mkdir()
    for name, mtime in (("directory/old", 10), ("incomplete", 10), ("new", 30)):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (mtime, mtime))
    remove_old_files(tmp_path, before=20)
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["new"]
