"""The graph cache on the CPU. A trace stands in for a graph, since both freeze Python values."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from explorer.models.inference import cuda_graphs
from explorer.models.inference.cuda_graphs import CapturedCall, CudaGraphCache
from explorer.models.inference.devices import CPU


def trace_call(function, inputs, pool_owner):
    traced, output = make_fx(function, _error_on_data_dependent_ops=False)(inputs), function(inputs)
    return CapturedCall(
        SimpleNamespace(replay=lambda: output.copy_(traced(inputs))), inputs, output
    )


@pytest.fixture
def failures():
    return []


@pytest.fixture
def cache(monkeypatch, failures):
    monkeypatch.setattr(cuda_graphs, "capture_call", trace_call)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    return CudaGraphCache(CPU, failures.append)


def square_input(inputs):
    return inputs[0] ** 2


def run_cached(cache, value, size=2, function=square_input, mode=None):
    return cache.run(function, [torch.full((size,), float(value))], mode, tolerance=1e-3)


def test_the_second_call_captures_and_later_calls_replay_into_new_tensors(cache):
    outputs = [run_cached(cache, 1)]
    assert not cache.calls
    outputs.append(run_cached(cache, 2))
    outputs += [run_cached(cache, value, function=None) for value in (3, 4)]
    assert [output[0] for output in outputs] == [1, 4, 9, 16]
    assert not copy.deepcopy(cache).calls


def test_each_mode_has_its_own_graph(cache):
    for value in range(1, 5):
        assert run_cached(cache, value)[0] == value**2
        assert run_cached(cache, value, function=lambda x: -x[0], mode="negate")[0] == -value
    assert len(cache.calls) == 2


def test_a_graph_with_a_frozen_value_is_rejected_once(cache, failures):
    def scale_by_host_value(inputs):
        return inputs[0] * inputs[0].numpy()[0].item()

    outputs = [run_cached(cache, value, function=scale_by_host_value)[0] for value in (2, 2, 3, 4)]
    assert outputs == [4, 4, 9, 16]
    assert not cache.calls
    assert [type(error) for error in failures] == [ArithmeticError]


@pytest.mark.parametrize(("error", "report_count"), [(RuntimeError(), 1), (MemoryError(), 0)])
def test_a_failed_capture_falls_back_to_the_function(
    cache, failures, monkeypatch, error, report_count
):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(cuda_graphs, "capture_call", raise_error)
    assert [run_cached(cache, value)[0] for value in (1, 2, 3)] == [1, 4, 9]
    assert len(failures) == report_count


def test_capture_waits_for_an_output_that_can_verify_it(cache):
    for value in (1, "inf", "nan"):
        run_cached(cache, value)
    assert not cache.calls
    run_cached(cache, 2)
    assert len(cache.calls) == 1


def test_the_cache_is_bounded_and_evicts_the_least_recently_used(cache, monkeypatch):
    for name, limit in [("GRAPH_COUNT", 2), ("SIGNATURE_COUNT", 3), ("INPUT_ELEMENTS", 20)]:
        monkeypatch.setattr(cuda_graphs, f"MAX_{name}", limit)
    for size in (1, 1, 2, 2, 1, 3, 3, *range(4, 20), 21, 21):
        run_cached(cache, 2, size)
    assert [len(call.output) for call in cache.calls.values()] == [1, 3]
    assert len(cache._is_capturable) <= 3
