import itertools
import math

import pytest
import torch

import explorer as ex
from explorer.cli import main
from explorer.core import bits
from explorer.core.noise import create_rng


def test_forward_steps_compose_to_the_marginal_and_the_prior():
    probability = torch.tensor([0.0, 1.0], dtype=torch.float64)
    for t in range(1, bits.T + 1):
        probability = bits.compute_forward_step(t, probability)
        if t in (1, 700):
            assert probability.tolist() == pytest.approx(
                [float(bits.compute_marginal(t, x0)) for x0 in (0, 1)]
            )
    assert probability.tolist() == pytest.approx([0.2, 0.2])


def test_posterior_recovers_the_earlier_marginal():
    both = torch.tensor([0.0, 1.0], dtype=torch.float64)
    for t, x0 in itertools.product((1, 2, 900, bits.T), (0, 1)):
        before = bits.compute_bernoulli_probability(
            both, bits.compute_marginal(t, x0)
        ) @ bits.compute_posterior(t, both, x0)
        assert float(before) == pytest.approx(float(bits.compute_marginal(t - 1, x0)))


def test_optimal_factorised_bound():
    assert bits.compute_optimal_bound() == pytest.approx(-2.3244, abs=5e-5)


def test_the_bundled_chain_is_near_the_optimum_also_by_plain_monte_carlo():
    chain, rng = ex.binomial.load(), create_rng(0, "test")
    t = torch.arange(1, bits.T + 1).repeat(30)[:, None]
    x0 = bits.sample_heartbeats(len(t), rng)
    x_t = bits.sample_bernoulli(bits.compute_marginal(t, x0), rng)
    steps = (bits.compute_posterior(t, x_t, given) for given in (x0, chain.predict_x0(t, x_t)))
    plain = -bits.T * bits.compute_kl_bits(*steps).sum(1)
    assert -2.335 < chain.bound() < bits.compute_optimal_bound() < -math.log2(5)
    assert abs(plain.mean() - chain.bound()) < 4 * plain.std() / len(t) ** 0.5


def test_samples_are_heartbeats_in_all_phases():
    samples = ex.binomial.load().sample(400, seed=1)
    assert bits.is_heartbeat(samples).float().mean() >= 0.99
    assert samples[:, :5].sum(0).tolist() == pytest.approx([80] * 5, abs=25)


def test_the_command_trains_a_chain_and_overwrites_none(tmp_path, capsys):
    command = ["train-heartbeat", "--out", str(tmp_path), "--steps", "120"]
    main(command)
    assert f"K = {ex.binomial.load(tmp_path).bound():.4f}" in capsys.readouterr().out
    assert (
        ex.binomial.load(tmp_path).bound() > -4
    )  # Predicting each bit independently scores −14.4.
    with pytest.raises(SystemExit, match="already holds a model"):
        main(command)
