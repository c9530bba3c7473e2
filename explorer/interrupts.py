"""Ctrl+C for a long command: the first asks it to stop, and the second ends the process."""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

SIGNALS = (signal.SIGINT, signal.SIGTERM)
INTERRUPTED = 128 + signal.SIGINT  # The shell's exit status for Ctrl+C.
DEBOUNCE_SECONDS = 0.1  # Launchers such as `timeout` deliver one signal twice.
CLEAN_UP_SECONDS = 1


def exit_immediately(status: int) -> NoReturn:
    """Ends the process without Python's shutdown, which aborts if a thread is inside torch."""
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


@contextlib.contextmanager
def handle_stop_signals(message: str, interrupt: bool = False) -> Iterator[threading.Event]:
    """Yields an event that the first Ctrl+C or SIGTERM sets, and prints `message` then.

    With `interrupt`, the first also raises KeyboardInterrupt. The second always does, so that
    `finally` blocks run, and the process ends within a second whether or not they have.
    """
    requested, announced = threading.Event(), threading.Event()
    receiver, sender = socket.socketpair()
    sender.setblocking(False)

    def handle_signal(*_: object) -> None:
        is_first = not requested.is_set()
        requested.set()
        if interrupt if is_first else announced.is_set():
            raise KeyboardInterrupt

    def wait_for_stop_signal() -> bool:
        """Reads past other handled signals, such as SIGCHLD. False if the socket closes first."""
        while number := receiver.recv(1):
            if number[0] in SIGNALS:
                return True
        return False

    def watch_signals() -> None:
        """Responds at once, whereas `handle_signal` waits for torch to return."""
        with receiver:
            if not wait_for_stop_signal():
                return
            time.sleep(DEBOUNCE_SECONDS)
            if select.select([receiver], [], [], 0)[0]:
                receiver.recv(4096)  # Discards duplicates of the first signal.
            announced.set()
            print(f"\n{message}", file=sys.stderr, flush=True)
            if wait_for_stop_signal():
                time.sleep(CLEAN_UP_SECONDS)
                os._exit(INTERRUPTED)

    watcher = threading.Thread(target=watch_signals, name="signals", daemon=True)
    watcher.start()
    previous_wakeup_fd = signal.set_wakeup_fd(sender.fileno())
    previous_handlers = {
        signal_number: signal.signal(signal_number, handle_signal) for signal_number in SIGNALS
    }
    try:
        yield requested
    except KeyboardInterrupt:
        exit_immediately(INTERRUPTED)
    finally:
        signal.set_wakeup_fd(previous_wakeup_fd)
        sender.close()
        watcher.join()
        for signal_number, handler in previous_handlers.items():
            signal.signal(signal_number, handler)
