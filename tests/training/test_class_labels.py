"""`labels=` in train_points and train_pictures."""

import pytest
import torch

import explorer as ex


@pytest.mark.parametrize("objective", ["simple", "bound", "flow"])
def test_a_point_model_samples_the_given_class_and_otherwise_both(objective):
    labels = torch.arange(2000) % 2
    points = 0.2 * torch.randn(2000, 2, generator=torch.manual_seed(0)) + 2 * labels[:, None] - 1
    model = ex.train_points(points, objective, labels=labels, updates=150)

    def measure_positive_fraction(model):
        return (ex.sample(model, "ddim", steps=20, n=400).result.sum(1) > 0).float().mean().item()

    assert model.words == {"label": ("0", "1")}
    assert measure_positive_fraction(model.given(0, guidance=1)) < 0.03
    assert measure_positive_fraction(model.given(1, guidance=3)) > 0.97
    assert measure_positive_fraction(model) == pytest.approx(0.5, abs=0.2)


def test_an_image_model_samples_the_given_class():
    images = torch.tensor([-0.8, 0.8]).view(2, 1, 1, 1).expand(2, 1, 8, 8)
    model = ex.train_pictures(images, labels=["dark", "light"], updates=120)
    for label, sign in (("dark", -1), ("light", 1)):
        samples = ex.sample(model.given(label), "ddpm", steps=10, n=8).result
        assert (sign * samples.mean((1, 2, 3))).min() > 0.5


@pytest.mark.parametrize("labels", ["ab", [0], [0.5, 1.5], torch.zeros(2, 2).long(), 3])
def test_labels_of_another_length_or_type_are_refused(labels):
    with pytest.raises(ex.InputError, match="each of the 2 examples"):
        ex.train_points(torch.eye(2), labels=labels)


def test_labels_are_refused_for_a_mixture_and_for_reflow():
    for data, objective in ((ex.shape("moons"), "simple"), (torch.eye(2), "reflow")):
        with pytest.raises(ex.InputError, match="tensor of points"):
            ex.train_points(data, objective, labels=[0, 1])
