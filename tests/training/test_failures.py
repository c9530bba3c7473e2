"""A second trainer, a full disk, too little memory, and Ctrl+C."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from explorer.cli import main
from explorer.training.lock import lock_directory
from explorer.training.objective import DenoisingLoss

ROOT = Path(__file__).parents[2]


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def train_arguments(image_file, output_directory):
    """The command, up to its number of steps."""
    options = ["--size", "8", "--batch-size", "1", "--device", "cpu", "--steps"]
    return ["train", str(image_file.parent), "--out", str(output_directory), *options]


def read_contents(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def start_process(program, *argv):
    command = [sys.executable, "-c", program, *argv]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, cwd=ROOT
    )


def read_until(process, argv):
    assert any(argv in line for line in process.stdout)


def test_a_second_trainer_is_refused(train_arguments, output_directory):
    heartbeat = ["train-heartbeat", "--out", str(output_directory), "--steps"]
    with lock_directory(output_directory):
        for argv in (train_arguments, heartbeat):
            with pytest.raises(SystemExit, match="Another run is training"):
                main([*argv, "1"])
    assert not (output_directory / "config.json").exists()


@pytest.mark.parametrize("writes_that_fit", range(4))
def test_a_full_disk_is_named_and_the_last_save_is_kept(
    train_arguments, output_directory, monkeypatch, writes_that_fit
):
    main([*train_arguments, "1"])
    before, calls = (
        read_contents(output_directory),
        iter(range(-4, 99)),
    )  # A run first saves what it starts from.

    def fail_fsync(_):
        if next(calls) >= writes_that_fit:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(SystemExit, match="is full"):
        main([*train_arguments, "2"])
    after = read_contents(output_directory)
    assert after.keys() == before.keys()
    only_the_preview_failed = writes_that_fit == 3
    assert torch.load(output_directory / "resume.pt")["counters"][0] == (
        2 if only_the_preview_failed else 1
    )
    assert (after["config.json"] != before["config.json"]) == only_the_preview_failed
    assert only_the_preview_failed or after["model.safetensors"] == before["model.safetensors"]


def test_a_full_disk_is_named_for_the_heartbeat_too(output_directory, monkeypatch):
    def fail_fsync(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail_fsync)
    with pytest.raises(SystemExit, match="is full"):
        main(["train-heartbeat", "--out", str(output_directory), "--steps", "1"])
    assert read_contents(output_directory).keys() <= {".lock"}


def test_out_of_memory_is_not_reported_as_a_damaged_file(train_arguments, monkeypatch):
    for owner, name in [(DenoisingLoss, "__call__"), (torch, "load")]:
        monkeypatch.setattr(owner, name, lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
        with pytest.raises(SystemExit, match="ran out of memory"):
            main([*train_arguments, "1"])


STUCK_IN_A_STEP = """
import signal, threading
from explorer.cli import main
from explorer.training.trainer import Trainer

def stuck(*_):  # As in a long call into torch, Python's handlers do not get to run.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    print("stuck", flush=True)
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()

Trainer._take_step = stuck
main()
"""


def test_the_first_ctrl_c_is_answered_mid_step_and_the_second_ends_training(
    train_arguments, output_directory
):
    with start_process(STUCK_IN_A_STEP, *train_arguments, "9") as command:
        try:
            read_until(command, "stuck")
            saved = read_contents(output_directory)
            with pytest.raises(SystemExit, match="Another run is training"):
                main([*train_arguments, "1"])
            command.send_signal(signal.SIGINT)
            read_until(command, "Press Ctrl+C again")
            command.send_signal(signal.SIGINT)
            assert command.wait(60) == 130
        finally:
            command.kill()
    assert read_contents(output_directory) == saved
    main([*train_arguments, "1"])  # The lock went with the process.


SLOW_TO_CLOSE = """
import sys, threading, time, types, torch
from explorer.cli import main

def work():
    while True:
        torch.ones(300, 300).sum()

def serve(*_, **__):
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    try:
        print("serving", flush=True)
        while True:  # A signal that arrives just before a sleep is handled only after it.
            time.sleep(0.1)
    except KeyboardInterrupt:
        try:
            print("joining", flush=True)
            worker.join()
        finally:
            print("cleaned up")

sys.modules["explorer.server.app"] = types.SimpleNamespace(serve_app=serve)
main()
"""


def test_the_second_ctrl_c_ends_a_server_whose_worker_is_in_torch():
    with start_process(SLOW_TO_CLOSE) as command:
        try:
            read_until(command, "serving")
            command.send_signal(signal.SIGINT)
            pending = {"Press Ctrl+C again", "joining"}  # Two threads print these, in either order.
            while pending:
                line = command.stdout.readline()
                assert line
                pending = {text for text in pending if text not in line}
            command.send_signal(signal.SIGINT)
            assert command.wait(60) == 130
            assert command.stdout.read() == "cleaned up\n"
        finally:
            command.kill()
