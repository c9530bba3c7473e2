import asyncio
import itertools
import threading
import time
from types import SimpleNamespace

import pytest
import torch

import explorer as ex
from explorer.server import image_store, jobs, registry
from explorer.server.image_store import ImageStore
from explorer.server.jobs import Job
from explorer.texts import format_text, use_language


def generate_steps(log, name, count):
    for index in itertools.islice(itertools.count(), count):
        time.sleep(0.002)
        log.append((name, threading.current_thread().name))
        yield index


def create_job(items, **options):
    return Job(lambda: iter(items), **options)


def run_items(runner, items):
    return runner.run_job(create_job(items))


def test_a_short_job_overtakes_a_long_one_on_one_thread(runner, monkeypatch):
    log = []
    clock = SimpleNamespace(perf_counter=lambda: len(log) / 20, monotonic=time.monotonic)
    monkeypatch.setattr(jobs, "time", clock)

    async def run_both_jobs():
        long_job = create_job(generate_steps(log, "long", None), workload="long")
        long_task = asyncio.create_task(runner.run_job(long_job))
        while len(log) < 50:
            await asyncio.sleep(0.01)
        assert await run_items(runner, generate_steps(log, "short", 5)) == [0, 1, 2, 3, 4]
        long_task.cancel()

    asyncio.run(run_both_jobs())
    assert ["short"] * 5 in [list(run) for _, run in itertools.groupby(name for name, _ in log)]
    assert {thread for _, thread in log} == {"jobs"}
    assert len(runner) == 0


def test_a_job_pauses_for_a_slow_reader_and_leaves_the_queue_with_it(runner):
    log = []

    async def read_one_item():
        stream = runner.stream_job(create_job(generate_steps(log, "endless", None)))
        await anext(stream)
        await asyncio.sleep(0.2)
        await stream.aclose()

    asyncio.run(read_one_item())
    assert len(log) <= jobs.MAX_UNREAD_OUTPUTS
    assert len(runner) == 0


@pytest.mark.parametrize(("grace_seconds", "expected_call_count"), [(0, 1), (60, 8)])
def test_a_step_of_many_calls_is_interrupted_after_the_grace_period(
    runner, grace_seconds, expected_call_count
):
    model = registry.ModelRegistry(torch.device("cpu"), []).get_model("fashion")
    started, disconnected, calls = threading.Event(), threading.Event(), []

    def run_long_step():
        for _ in range(8):
            calls.append(model.predict_x0(torch.zeros(1, 1, 28, 28), 500))
            started.set()
            disconnected.wait(30)
        yield

    async def disconnect_immediately():
        job = Job(run_long_step, grace_seconds=grace_seconds)
        reader = asyncio.create_task(runner.run_job(job))
        await asyncio.to_thread(started.wait, 30)
        reader.cancel()
        await asyncio.wait([reader])
        disconnected.set()
        assert await run_items(runner, [1]) == [1]

    asyncio.run(disconnect_immediately())
    assert len(calls) == expected_call_count


def test_a_failure_ends_only_its_own_job(runner):
    with pytest.raises(ZeroDivisionError):
        asyncio.run(run_items(runner, (1 / n for n in (1, 0))))
    assert asyncio.run(run_items(runner, [1, None, 2])) == [1, 2]


def raise_gpu_out_of_memory():
    raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize("allocate", [raise_gpu_out_of_memory, lambda: torch.empty(2**50)])
def test_running_out_of_memory_fails_that_one_job(runner, allocate):
    def exhaust_memory():
        yield 1
        allocate()

    async def run_both_jobs():
        return await asyncio.gather(
            run_items(runner, exhaust_memory()),
            run_items(runner, generate_steps([], "other", 20)),
            return_exceptions=True,
        )

    failure, other_outputs = asyncio.run(run_both_jobs())
    assert "ran out of memory" in str(failure)
    assert other_outputs == list(range(20))


def test_a_waiting_job_has_not_started_and_gets_its_position_in_its_language(runner, monkeypatch):
    monkeypatch.setattr(jobs, "NOTICE_INTERVAL_SECONDS", 0.02)
    release = threading.Event()

    async def wait_in_queue():
        first = asyncio.create_task(run_items(runner, map(release.wait, [30])))
        await asyncio.sleep(0)
        with use_language("ko"):
            job = create_job(map(format_text, ["page.more"]))
            stream = runner.stream_job(job)
            message = format_text("queue.position", position=2)
            assert await anext(stream) == jobs.Waiting(message, position=2, seconds=1)
            assert job.items is None
            release.set()
            assert await runner.run_job(job) == [format_text("page.more")] != ["More"]
        await first

    asyncio.run(wait_in_queue())


def test_a_full_queue_refuses_a_job(runner, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_JOBS", 0)
    with pytest.raises(ex.InputError, match="busy"):
        asyncio.run(run_items(runner, [1]))


def test_a_download_reports_progress_blocks_nobody_and_may_be_retried(runner, monkeypatch):
    models, release, attempts = (
        registry.ModelRegistry(torch.device("cpu"), []),
        threading.Event(),
        [],
    )

    def download_model(name, progress):
        attempts.append(name)
        progress(30_000_000, 143_000_000)
        release.wait(30)
        raise ex.InputError("offline", name=name)

    async def request_model():
        first, second = (Job(lambda: map(models.get_model, ["cifar10"])) for _ in range(2))
        stream = runner.stream_job(first)
        while "30 of 143 MB" not in (await anext(stream)).message:
            pass
        assert await run_items(runner, [b"other"]) == [b"other"]
        release.set()
        for job in (first, second):
            with pytest.raises(ex.InputError, match="cannot be reached"):
                await runner.run_job(job)

    monkeypatch.setattr(registry, "read_model", download_model)
    asyncio.run(request_model())
    assert attempts == ["cifar10", "cifar10"]


def test_only_the_operator_adds_models():
    models = registry.ModelRegistry(torch.device("cpu"), ["checkpoints/fashion"])
    assert models.get_model("fashion-2").sample_shape == (1, 28, 28)
    with pytest.raises(ex.InputError, match=r"Choose from: photo, .*cifar10, fashion-2"):
        models.get_model("checkpoints/photo")


def test_the_store_evicts_the_least_recently_used():
    store = ImageStore(max_bytes=25_000)
    first, second = (store.add_image(torch.zeros(10_000, dtype=torch.uint8)) for _ in range(2))
    store.get_image(first)
    third = store.add_image(torch.zeros(10_000, dtype=torch.uint8))
    with pytest.raises(ex.InputError, match="Upload it again"):
        store.get_image(second)
    assert len(store.get_image(first)) == len(store.get_image(third)) == 10_000


def test_an_upload_expires_by_disuse():
    now = 0
    store = ImageStore(timer=lambda: now)
    in_use, _ = (store.add_image(torch.zeros(1)) for _ in range(2))
    now = image_store.UPLOAD_TTL_SECONDS - 1
    store.get_image(in_use)
    now += 2
    store.expire_uploads()
    assert (len(store), len(store.get_image(in_use))) == (1, 1)


def test_closing_ends_the_open_streams():
    runner = jobs.JobRunner()

    async def read_until_closed():
        async for _ in runner.stream_job(create_job(generate_steps([], "endless", None))):
            runner.close()

    with pytest.raises(ex.InputError, match="shutting down"):
        asyncio.run(read_until_closed())
