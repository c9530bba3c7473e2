"""The Triton kernels without a GPU. Triton reads TRITON_INTERPRET at import, hence the process."""

import os
import subprocess
import sys

import pytest

from explorer.paths import ASSETS

PROGRAM = """
import torch
from explorer.models.inference import triton_kernels
from tests.devices.kernel_checks import CHECKS

triton_kernels._count_multiprocessors = lambda device: 2
for check in CHECKS:
    check(torch.device("cpu"))
"""


def test_the_kernels_match_torch_in_the_interpreter():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=ASSETS.parent, env=environment, check=True)
