import threading

import pytest

from explorer.server.jobs import JobRunner


@pytest.fixture
def runner():
    runner = JobRunner()
    yield runner
    runner.close()


@pytest.fixture
def paused_worker(server, monkeypatch):
    """The server's worker starts no job until this event is set."""
    resumed, runner = threading.Event(), server[1].jobs
    advance_job = runner._advance_job
    monkeypatch.setattr(runner, "_advance_job", lambda job: resumed.wait(120) and advance_job(job))
    yield resumed
    resumed.set()
