import re
import subprocess
import sys

from explorer.paths import ASSETS

FILES = [f"tests/devices/{name}.py" for name in ("test_python", "test_app", "under_simulation")]


def test_every_device_test_passes_on_the_simulated_device():
    """A device cannot be unregistered, so the tests run in a subprocess."""
    options = ["-p", "tests.devices.simulated", "--confcutdir=tests/devices", "--tb=short"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *FILES],
        cwd=ASSETS.parent,
        capture_output=True,
        encoding="utf-8",
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert not re.search(r"\d skipped", result.stdout)
