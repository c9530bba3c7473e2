"""`disable_tf32` against torch's own snapshot of its settings, which keeps inheritance."""

import contextlib

import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.backends import _get_fp32_precision_state, _set_fp32_precision_state

from explorer.models.inference.devices import disable_tf32

PRECISIONS = {
    "generic": ["none", "ieee", "tf32", "bf16"],
    "cuda": ["none", "ieee", "tf32"],
    "mkldnn": ["none", "ieee", "tf32", "bf16"],
}
user_settings = st.fixed_dictionaries(
    {},
    optional={
        key: st.sampled_from(PRECISIONS[key.split(".")[0]])
        for key in _get_fp32_precision_state()
        if "." in key
    },
)


@contextlib.contextmanager
def apply_settings(settings):
    """Apply `settings` inside this block, and yield the resulting snapshot."""
    original_state = _get_fp32_precision_state()
    try:
        _set_fp32_precision_state(settings)
        yield _get_fp32_precision_state()
    finally:
        _set_fp32_precision_state(original_state)


def get_effective_precisions():
    cudnn, cuda, mkldnn = torch.backends.cudnn, torch.backends.cuda, torch.backends.mkldnn
    return {op.fp32_precision for op in (cudnn.conv, cuda.matmul, mkldnn.conv, mkldnn.matmul)}


@given(user_settings)
@example({})
@example({"generic.all": "tf32"})
@example({"mkldnn.all": "bf16"})
def test_precision_is_ieee_in_the_block_and_every_stored_value_is_restored(settings):
    with apply_settings(settings) as expected_state:
        with disable_tf32():
            assert get_effective_precisions() == {"ieee"}
        assert _get_fp32_precision_state() == expected_state


def test_overlapping_blocks_keep_ieee_until_the_last_one_exits():
    """Blocks in two threads can exit in the order in which they were entered."""
    with apply_settings({"generic.all": "tf32"}) as expected_state:
        with contextlib.ExitStack() as first_block:
            first_block.enter_context(disable_tf32())
            with disable_tf32():
                first_block.close()
                assert get_effective_precisions() == {"ieee"}
        assert _get_fp32_precision_state() == expected_state
