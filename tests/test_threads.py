import os
import subprocess
import sys
import threading

import pytest

from explorer import threads

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has GNU OpenMP.")


def test_idle_teams_are_kept_from_when_the_machine_is_busy_until_it_is_free():
    def count_teams():
        return sum(
            thread.name.startswith("idle-team")
            for thread in set(threading.enumerate()) - initial_threads
        )

    def generate_readings():
        for cores in (0.0, 0.5, 1.0, 0.4, 2.0, 0.1, 0.4):
            yield cores
            team_counts.append(count_teams())

    initial_threads, team_counts = set(threading.enumerate()), []
    threads._adjust_idle_threads(generate_readings(), 2)
    assert team_counts == [0, 0, 2, 2, 2, 0, 0]


def test_another_programs_work_is_counted():
    cores = os.sched_getaffinity(0)
    before = threads._read_external_cpu_seconds(cores)
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"])
    assert threads._read_external_cpu_seconds(cores) - before > 0.2
