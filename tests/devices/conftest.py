import pytest

from explorer.models.inference import devices


@pytest.fixture(scope="session")
def gpu():
    """The default device: a real GPU, or that of simulated.py."""
    if (device := devices.select_device()) == devices.CPU:
        pytest.skip("no GPU")
    return device


@pytest.fixture(autouse=True)
def forbid_fallback(monkeypatch):
    """Fail on a backend fallback, which would hide a device error behind a correct result."""
    monkeypatch.setattr(devices, "_logged_warnings", set())
    yield
    assert not [warning for warning in devices._logged_warnings if warning[0] == "fallback"]


@pytest.fixture(scope="session")
def tolerance(gpu):
    """A real GPU sums in another order. The simulated one lacks only the CPU optimisations."""
    return 1e-2 if gpu.type in ("cuda", "mps") else 1e-3
