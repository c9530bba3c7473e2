"""ex.wrap: the exact denoiser, in each form that a student may give it, acts as the exact one."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import explorer as ex
from explorer.core.samplers.grids import GRIDS
from explorer.core.samplers.registry import SAMPLERS
from explorer.core.schedule import SCHEDULES

DATA = ex.shape("gaussians")
TIMES = {  # The network's time input, and its inverse.
    "index": ("index", lambda told: int(told[0]) + 1),
    "fraction": ("fraction", lambda told: 1000 * float(told[0])),
    "function": (torch.sqrt, lambda told: min(float(told[0]) ** 2, 1000)),
}


def wrap_exact_denoiser(data, predicts="eps", time="index", seen=None):
    def net(x_t, network_time):
        assert network_time.shape == (len(x_t),)
        now = data.schedule.at(TIMES[time][1](network_time))
        if seen is not None:
            seen.append(now.t)
        x0 = data.denoise(x_t / now.a, now.level)
        eps = (x_t - now.a * x0) / now.sigma
        forms = {"v": now.a * eps - now.sigma * x0, "velocity": eps - x0, "score": -eps / now.sigma}
        return (forms | {"eps": eps, "x0": x0})[predicts]

    return ex.wrap(net, predicts, data.sample_shape, data.schedule, TIMES[time][0])


class Student(nn.Module):
    """An embedding table of t, dropout and batch norm."""

    def __init__(self, T=1000):
        super().__init__()
        torch.manual_seed(0)
        self.table = nn.Embedding(T, 4)
        self.first = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Dropout())
        self.last = nn.Conv2d(4, 1, 3, padding=1)

    def forward(self, x, t, scale=1):
        return scale * self.last((self.first(x) + self.table(t)[..., None, None]).tanh())


@pytest.mark.parametrize("time", TIMES)
@pytest.mark.parametrize("predicts", ["eps", "x0", "v", "velocity", "score"])
def test_every_prediction_target_gives_the_exact_run(predicts, time):
    for name in SCHEDULES:
        data = DATA.under(ex.schedule(name))
        options = {"x": ex.prior_noise(data, 8, 0).double(), "steps": 8, "grid": "uniform"}
        runs = (
            ex.sample(model, **options).result
            for model in (wrap_exact_denoiser(data, predicts, time), data)
        )
        torch.testing.assert_close(*runs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_embedding_table_receives_integer_timesteps_with_small_error(sampler):
    recorded, data = [], ex.GaussianMixture([[-1.0], [1.0]], 0.6)
    model, options = (
        wrap_exact_denoiser(data, seen=recorded),
        {"steps": 24, "n": 50, "grid": "quadratic"},
    )
    recorded.clear()
    steps = list(ex.trajectory(model, sampler, **options))
    assert recorded == [each.moment.t for step in steps for each in (step.now, *step.probes)]
    assert len(steps) == 24
    wrapped = ex.sample(data, sampler, timesteps=[1000, *(step.u.t for step in steps)], n=50)
    assert (steps[-1].x_u - wrapped.result).abs().max() < 0.01


@given(st.sampled_from(list(GRIDS)), st.integers(1, 60), st.integers(1, 80))
def test_integer_grid_has_distinct_timesteps_and_maximal_step_count(grid, t_start, steps):
    times = ex.trajectory(
        wrap_exact_denoiser(DATA), x=DATA.draw(1, seed=0), t=t_start, steps=steps, grid=grid
    ).times
    assert (times[0], times[-1], len(times) - 1) == (t_start, 0, min(steps, t_start))
    assert all(t == int(t) > u for t, u in pairwise(times))


def test_integer_time_function_implies_integer_timesteps():
    model = ex.wrap(Student(1001), shape=(1, 4, 4), time=lambda t: t.long())
    assert all(t == int(t) for t in ex.trajectory(model, steps=7).times)


def test_wrapped_ddim_equals_a_reference_loop():
    net, alpha_bar = Student().eval(), ex.schedule().alpha_bar.float()
    model = ex.wrap(net, shape=(1, 6, 6))
    x = start = ex.prior_noise(model, 3, 0)
    for t, u in pairwise(range(1000, -1, -100)):
        eps = net(x, torch.full((3,), t - 1))
        x0 = (x - (1 - alpha_bar[t]).sqrt() * eps) / alpha_bar[t].sqrt()
        x = alpha_bar[u].sqrt() * x0 + (1 - alpha_bar[u]).sqrt() * eps
    wrapped = ex.sample(model, "ddim", x=start, steps=10, grid="uniform").result
    torch.testing.assert_close(wrapped, x, atol=1e-3, rtol=1e-4)
    assert not wrapped.requires_grad


def test_the_bound_guidance_and_another_schedule_agree_with_the_exact_model():
    model, x0 = wrap_exact_denoiser(DATA), DATA.draw(5, seed=0).double()
    torch.testing.assert_close(ex.elbo(model, x0).total, ex.elbo(DATA, x0).total)
    assert ex.guided(DATA, model, 2).has_integer_timesteps
    for name in SCHEDULES:
        options = {"n": 20, "steps": 20, "grid": "uniform"}
        runs = (ex.sample(m.under(ex.schedule(name)), **options).result for m in (model, DATA))
        assert torch.sub(*runs).norm(dim=1).median() < 0.02


@pytest.mark.parametrize(
    "form",
    [
        lambda net: net,
        lambda net: net.forward,
        partial,
        lambda net: lambda x, t: net(x, t, 2),
        lambda net: lambda x, t: net.forward(x, t),
        lambda net: partial(lambda nets, x, t: nets["ema"](x, t), {"ema": net}),
        lambda net: partial(lambda owner, x, t: owner.net(x, t), SimpleNamespace(net=net)),
        lambda net: torch.autocast("cpu", enabled=False)(lambda x, t: net(x, t)),
    ],
)
def test_module_runs_in_eval_mode_and_is_restored(form):
    net = Student().double()
    net.last.eval().bias.requires_grad_(False)
    before, random = copy.deepcopy(net), torch.get_rng_state()
    model = ex.wrap(form(net), shape=(1, 6, 6))
    images, known = ex.sample(model, "ddpm", steps=3, n=2).result, torch.eye(6).bool()
    assert images.dtype == torch.float32
    assert images[:1].allclose(ex.sample(model, "ddpm", steps=3).result, atol=1e-5)
    assert ex.inpaint(model, images, known, steps=2)[..., known].equal(images[..., known])
    assert ex.elbo(model, images, 3).total.isfinite().all()
    model.predict_x0(images.requires_grad_(), 10).sum().backward()
    assert images.grad.any()
    torch.testing.assert_close(net.state_dict(), before.state_dict())
    assert [m.training for m in net.modules()] == [m.training for m in before.modules()]
    flags = [[(w.requires_grad, w.grad) for w in m.parameters()] for m in (net, before)]
    assert flags[0] == flags[1]
    assert torch.get_rng_state().equal(random)


def test_a_module_used_only_at_low_t_is_evaluated_by_its_own_eval():
    class Expert(Student):
        uses_average = False

        def train(self, mode=True):
            self.uses_average = not mode
            return super().train(mode)

        def forward(self, x, t):
            assert self.uses_average
            return super().forward(x, t)

    experts = [Expert(), Expert()]
    model = ex.wrap(lambda x, t: experts[int(t[0]) // 500](x, t), "x0", (1, 4, 4))
    assert torch.equal(*(ex.sample(model, steps=4).result for _ in range(2)))
    assert all(expert.training and not expert.uses_average for expert in experts)
    assert not any(expert.first[1].num_batches_tracked for expert in experts)


def test_a_module_that_another_thread_calls_keeps_training():
    other, modes = nn.Identity(), []
    other.register_forward_hook(lambda module, *_: modes.append(module.training))
    with ThreadPoolExecutor() as pool:
        ex.wrap(lambda x, t: pool.submit(other, x).result(), shape=(2,))
    assert modes == [True]


def test_both_velocities_default_to_flow_and_differ_in_sign_and_time():
    data = DATA.under(ex.schedule("flow"))
    to_noise = wrap_exact_denoiser(data, "velocity", "fraction").net
    x = ex.prior_noise(data, 8, 0).double()
    for model in (
        ex.wrap(to_noise, "velocity", (2,), time="fraction"),
        ex.wrap(lambda x, s: -to_noise(x, 1 - s), "velocity_to_data", (2,)),
    ):
        torch.testing.assert_close(*(ex.sample(m, x=x, steps=8).result for m in (model, data)))


@pytest.mark.parametrize(
    "condition",
    [
        lambda x, labels: torch.cat([x, labels.expand(-1, 1, 4, 4)], dim=1)[:, 1:],
        lambda x, labels: 0 * x + labels,
    ],
)
def test_a_network_may_have_one_label_for_each_sample(condition):
    labels = torch.linspace(-0.9, 0.9, 5).view(5, 1, 1, 1)
    model = ex.wrap(lambda x, t: condition(x, labels), "x0", (1, 4, 4))
    expected = labels.expand(5, 1, 4, 4)
    for each in (model, ex.guided(model, model, 2)):
        torch.testing.assert_close(ex.sample(each, "ddpm", steps=3, n=5).result, expected)
        torch.testing.assert_close(each.predict_x0(expected, [9, 3, 9, 500, 1]), expected)
    with pytest.raises(ex.InputError, match="label for each sample"):
        ex.sample(model)


def test_a_wrong_channel_count_is_refused_by_wrap_itself():
    with pytest.raises(ex.InputError, match="channels"):
        ex.wrap(Student(), shape=(3, 4, 4))


@pytest.mark.parametrize(("output", "variance"), [(-1, "small"), (1, "large")])
def test_a_learned_variance_interpolates_between_the_fixed_ones(output, variance):
    eps = wrap_exact_denoiser(DATA).net
    model = ex.wrap(lambda x, t: torch.cat([eps(x, t), 0 * x + output], dim=1), shape=(2,))
    x0 = DATA.draw(4, seed=0).double()
    pairs = (model, "learned"), (wrap_exact_denoiser(DATA), variance)
    runs = (ex.sample(m, "ddpm", x=x0, steps=10, variance=v).result for m, v in pairs)
    torch.testing.assert_close(*runs)
    torch.testing.assert_close(*(ex.bound_term(m, x0, 50, variance=v).bits for m, v in pairs))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_zero_terminal_snr_takes_v_and_refuses_eps(sampler):
    a = ex.schedule().alpha_bar[1:].sqrt()
    a = (a - a[-1]) * a[0] / (a[0] - a[-1])
    schedule = ex.Schedule.from_betas(1 - (a / torch.cat([a.new_ones(1), a[:-1]])) ** 2)

    def predict_v(x_t, index):  # Exact for the constant 0.5.
        signal = float(a[index[0]])
        return (signal * x_t - 0.5) / (1 - signal**2) ** 0.5

    actual = ex.sample(ex.wrap(predict_v, "v", (2,), schedule), sampler, steps=20).result
    torch.testing.assert_close(actual, torch.full((1, 2), 0.5), atol=1e-3, rtol=0)
    with pytest.raises(ex.InputError, match="zero terminal SNR"):
        ex.wrap(predict_v, "eps", (2,), schedule)


def test_wrap_follows_the_module_dtype_and_accepts_a_sample_attribute():
    net, x_t = Student(), torch.ones(2, 1, 4, 4)
    model = ex.wrap(lambda x, t: SimpleNamespace(sample=net(x, t)), shape=(1, 4, 4))
    expected = net.eval()(x_t, torch.tensor([99, 99]))
    torch.testing.assert_close(model.predict_eps(x_t, 100), expected, atol=1e-5, rtol=0)
    net.bfloat16()
    torch.testing.assert_close(model.predict_eps(x_t, 100), expected, atol=0.03, rtol=0)


def test_a_network_may_write_into_its_input():
    x_t = DATA.draw(3, seed=0)
    eps_hat = ex.wrap(lambda x, t: x.mul_(2), shape=(2,)).predict_eps(x_t, 300)
    torch.testing.assert_close(eps_hat, 2 * x_t)


def test_out_of_range_prediction_is_clipped_by_default():
    create_inexact_model = partial(ex.wrap, lambda x, t: 0.99 * x, shape=(1, 8, 8))
    assert create_inexact_model(schedule=ex.schedule("cosine")).needs_clip
    assert not create_inexact_model(schedule=ex.schedule(T=300)).needs_clip


@pytest.mark.parametrize(
    ("net", "message"),
    [
        (lambda x, t: x[:, 0], r"\(1, 1, 4, 4\).*float32 \(1, 4, 4\)"),
        (lambda x, t: (x, x), "returned tuple"),
        (lambda x, t: x / (t[0] > 500), "finite eps, but at t = 500"),
        (Student(T=100), "schedule's T.*IndexError"),
        (nn.Identity(), r"net\(x_t, time\)"),
        (Student, "instance"),
    ],
)
def test_invalid_network_raises_input_error(net, message):
    with pytest.raises(ex.InputError, match=message):
        ex.sample(ex.wrap(net, shape=(1, 4, 4)), steps=2, grid="uniform")


def test_unwrapped_module_error_mentions_wrap():
    with pytest.raises(ex.InputError, match=r"ex\.wrap"):
        ex.sample(Student())
