"""Many clients on one server: what they share, and that none can block the others."""

import asyncio
import contextlib
import itertools
import json
import math
import socket
import threading
from urllib.parse import urlsplit

import httpx
import pytest

import explorer as ex
from explorer.server import addresses, decoding, jobs, scene_cache, streaming
from explorer.server.jobs import Job
from explorer.server.scene_cache import SceneCache
from explorer.server.scheduler import ClientId
from scripts.scenes import decode_messages
from tests.browser.driving import wait_until


@pytest.fixture
def http_client(server):
    with httpx.Client(base_url=server[0], timeout=60) as client:
        yield client


def open_stalled_connection(server, path, body=b""):
    """A connection that has sent its request, and reads nothing."""
    connection, address = socket.socket(), urlsplit(server[0])
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    connection.connect((address.hostname, address.port))
    head = f"{'POST' if body else 'GET'} /{path} HTTP/1.1\r\nHost: {address.netloc}\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    return connection


class CountingSource:
    """Creates jobs that yield b"0", b"1", ..., and counts the generators started and still open."""

    def __init__(self, length=3):
        self.length, self.start_count, self.open_count = length, 0, 0

    def __call__(self):
        return Job(self.generate_items, grace_seconds=60)

    def generate_items(self):
        self.start_count, self.open_count = self.start_count + 1, self.open_count + 1
        try:
            yield from (b"%d" % index for index in range(self.length))
        finally:
            self.open_count -= 1


def stream_scene(scenes, key, create_job, is_personal=False):
    return scenes.stream_run(scenes.get_run(key, create_job, is_personal))


async def read_scene(*arguments):
    return b"".join([chunk async for chunk in stream_scene(*arguments) if isinstance(chunk, bytes)])


async def stop_after_first_message(*arguments):
    async with contextlib.aclosing(stream_scene(*arguments)) as stream:
        assert await anext(stream) == b"0"


def test_one_run_serves_all_readers_until_it_is_the_least_recently_used(runner):
    scenes, source = SceneCache(runner, max_bytes=9), CountingSource()

    async def run_clients():
        readers = (read_scene(scenes, "a", source) for _ in range(9))
        assert set(await asyncio.gather(*readers)) == {b"012"}
        start_counts = []
        for key in "abacdab":
            await read_scene(scenes, key, source)
            start_counts.append(source.start_count)
        assert start_counts == [1, 2, 2, 3, 4, 4, 5]

    asyncio.run(run_clients())


def test_a_job_outlives_its_first_reader_but_not_its_last(runner):
    scenes, source = SceneCache(runner), CountingSource(10**9)

    async def run_clients():
        first, second = (stream_scene(scenes, "a", source) for _ in range(2))
        assert [await anext(first), await anext(second)] == [b"0", b"0"]
        await first.aclose()
        assert (await anext(second), len(runner)) == (b"1", 1)
        await second.aclose()
        assert len(runner) == 0

    asyncio.run(run_clients())


@pytest.mark.parametrize("is_personal", [False, True])
def test_a_stopped_run_resumes_and_a_personal_one_is_not_retained(runner, is_personal):
    source = CountingSource(30)
    request = (SceneCache(runner), "a", source, is_personal)

    async def run_client():
        await stop_after_first_message(*request)
        assert await read_scene(*request) == b"".join(b"%d" % index for index in range(30))
        assert source.start_count == 1
        await read_scene(*request)
        assert source.start_count == 1 + is_personal

    asyncio.run(run_client())


def test_stopped_runs_are_freed_beyond_their_limit_and_after_their_ttl(runner):
    scenes, source = SceneCache(runner), CountingSource(10**9)

    async def run_clients():
        for key in range(20):
            await stop_after_first_message(scenes, key, source)

    asyncio.run(run_clients())
    wait_until(lambda: source.open_count == scene_cache.MAX_SUSPENDED_RUNS)
    scenes._suspended.expire(math.inf)
    wait_until(lambda: source.open_count == 0)


def test_a_failure_reaches_every_reader_and_is_not_retained(runner):
    def yield_then_fail():
        yield b"0"
        raise ex.InputError("busy")

    async def run_clients(scenes):
        readers = (read_scene(scenes, "a", lambda: Job(yield_then_fail)) for _ in range(2))
        assert all("busy" in str(e) for e in await asyncio.gather(*readers, return_exceptions=True))
        assert await read_scene(scenes, "a", CountingSource()) == b"012"

    asyncio.run(run_clients(SceneCache(runner)))


def test_an_upload_does_not_expire_while_its_job_waits(
    server, http_client, image_file, paused_worker
):
    name = http_client.post("explorer/pictures", content=image_file.read_bytes()).json()["name"]
    with http_client.stream("POST", "explorer/scenes/forward", json={"picture": name}) as response:
        server[1].images.expire_uploads(before=math.inf)
        paused_worker.set()
        assert decode_messages(response.read())[-1]["kind"] == "End"


def test_only_scenes_without_an_upload_or_a_drawing_are_cached(http_client, image_file):
    upload = http_client.post("explorer/pictures", content=image_file.read_bytes()).json()["name"]
    stroke = "100,100 500,500"
    for view, settings, is_cached in (
        ("forward", {"picture": "rocket"}, True),
        ("inpaint", {"run": False}, True),
        ("forward", {"picture": upload}, False),
        ("inpaint", {"run": False, "mask": stroke}, False),
        ("true_step", {"shape": "drawn", "drawing": stroke}, False),
    ):
        first = http_client.post(f"explorer/scenes/{view}", json=settings)
        assert decode_messages(first.content)[0]["kind"] == "Scene"
        tag = {"If-None-Match": first.headers.get("ETag", "*")}
        second = http_client.get(
            f"explorer/scenes/{view}", params={"settings": json.dumps(settings)}, headers=tag
        )
        assert (second.status_code, "no-store" in first.headers["Cache-Control"]) == (
            (304, False) if is_cached else (200, True)
        )


def test_each_language_has_its_own_scene(http_client):
    english, korean = (
        http_client.get("explorer/scenes/integrator", params={"language": k}) for k in ("en", "ko")
    )
    assert decode_messages(english.content)[0] != decode_messages(korean.content)[0]


def test_the_page_and_its_files_are_compressed_and_cacheable(http_client):
    for path in ("", "explorer/plotly", "explorer/page-data", "explorer/assets/player/player.js"):
        compressed, uncompressed = (
            http_client.get(path),
            http_client.get(path, headers={"Accept-Encoding": ""}),
        )
        assert compressed.content == uncompressed.content
        assert compressed.num_bytes_downloaded < uncompressed.num_bytes_downloaded / 2
        assert (
            http_client.get(path, headers={"If-None-Match": compressed.headers["ETag"]}).status_code
            == 304
        )
    assert "http://a.example" in http_client.get("", headers={"Host": "a.example"}).text
    assert "a.example" not in http_client.get("").text
    assert http_client.get("explorer/assets/none.js").status_code == 404


def test_limits_hold_for_a_client_and_leave_capacity_for_a_class_and_for_others(runner):
    release, tasks = threading.Event(), []

    async def count_queued(client_ids):
        new_tasks = [
            asyncio.create_task(runner.run_job(Job(lambda: map(release.wait, [60]), client_id=c)))
            for c in client_ids
        ]
        await asyncio.sleep(0)
        tasks.extend(task for task in new_tasks if not task.done() or not task.exception())
        return sum(not task.done() for task in new_tasks)

    async def run_clients():
        assert await count_queued([ClientId("hall", "one")] * 9) == 6
        assert await count_queued([ClientId("hall")] * 410) == 400
        assert await count_queued(ClientId("hall", str(name)) for name in range(500)) == 494
        assert await count_queued(ClientId(str(address)) for address in range(130)) == 124

    try:
        asyncio.run(run_clients())
    finally:
        release.set()


def test_a_job_that_is_not_read_is_evicted_from_a_full_queue(runner, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_JOBS", 1)

    async def run_clients():
        unread = runner.stream_job(job := Job(itertools.count))
        await anext(unread)
        await asyncio.to_thread(wait_until, lambda: job.is_lagging)
        assert await runner.run_job(Job(lambda: iter([1]))) == [1]
        with pytest.raises(ex.InputError, match="busy"):
            [item async for item in unread]

    asyncio.run(run_clients())


def test_a_stalled_reader_is_disconnected(server, monkeypatch):
    monkeypatch.setattr(streaming, "SEND_TIMEOUT_SECONDS", 0.2)
    started = threading.Event()

    def stream_forever(*_):
        started.set()
        yield from itertools.repeat(bytes(10**6))

    monkeypatch.setattr("explorer.server.scene_route.encode_stream", stream_forever)
    with open_stalled_connection(server, "explorer/scenes/forward", b'{"seed": 4321}'):
        wait_until(lambda: started.is_set() and not len(server[1].jobs))


@pytest.mark.parametrize("plain_call", [True, False])
def test_an_http_job_ends_with_its_client(server, http_client, monkeypatch, plain_call):
    monkeypatch.setattr("explorer.server.api_runs._encode_result", lambda _: itertools.repeat(None))
    data = {"data": ["fashion", "ddim", 1, 1, 0, "own", [], 2]}
    if plain_call:
        event_id = http_client.post("gradio_api/call/sample", json=data).json()["event_id"]
        path = f"call/sample/{event_id}"
    else:
        [index] = (
            d["id"]
            for d in http_client.get("config").json()["dependencies"]
            if d["api_name"] == "sample"
        )
        http_client.post(
            "gradio_api/queue/join", json=data | {"fn_index": index, "session_hash": "dying"}
        )
        path = "queue/data?session_hash=dying"
    with open_stalled_connection(server, f"gradio_api/{path}") as connection:
        connection.recv(1)
        wait_until(lambda: len(server[1].jobs) == 1)
    wait_until(lambda: not len(server[1].jobs))


def test_a_queued_animation_is_cancelled_when_its_client_disconnects(
    server, http_client, monkeypatch
):
    started, release, executor = [], threading.Event(), server[1].decoder._exports

    def encode_animation(frames, count, kind):
        started.append(count)
        release.wait(30)
        return b""

    monkeypatch.setattr(decoding, "encode_animation", encode_animation)
    free_slots = executor._free_slots
    with open_stalled_connection(server, "explorer/animations/gif/1", b"x"):
        wait_until(lambda: started)
        with open_stalled_connection(server, "explorer/animations/gif/2", b"x"):
            wait_until(lambda: executor._free_slots == free_slots - 2)
        wait_until(lambda: executor._free_slots == free_slots - 1)
        release.set()
        http_client.post("explorer/animations/gif/3", content=b"x")
    assert started == [1, 3]


@pytest.mark.parametrize(
    ("host", "expected_host"),
    [
        ("127.0.0.1", None),
        ("localhost", None),
        ("[::1]", None),
        ("0.0.0.0", "192.0.2.7"),
        ("[::]", "[2001:db8::7]"),
        ("::", "[2001:db8::7]"),
        ("::1", None),
        ("2001:db8::9", "[2001:db8::9]"),
        ("192.0.2.9", "192.0.2.9"),
    ],
)
def test_the_network_url_of_each_host(host, expected_host, monkeypatch):
    local_addresses = {socket.AF_INET: "192.0.2.7", socket.AF_INET6: "2001:db8::7"}
    monkeypatch.setattr(addresses, "_get_local_address", local_addresses.get)
    assert addresses.get_network_url(host, "http://localhost:81/") == (
        expected_host and f"http://{expected_host}:81/"
    )


def test_a_link_changes_only_if_it_names_this_computer():
    public, behind_a_proxy = "http://192.0.2.7:81/", "https://a.example/diffusion/#v=2"
    assert addresses.create_public_link(behind_a_proxy, public)["link"] == behind_a_proxy
    assert addresses.create_public_link("http://[::1]:81/#v=2", public)["link"] == f"{public}#v=2"
    assert addresses.create_public_link("http://localhost/#v=2", None)["qr"] is None
    assert addresses.create_public_link(behind_a_proxy + 5000 * "x", public)["qr"] is None
