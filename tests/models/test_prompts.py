import pytest
import torch

import explorer as ex
from explorer.models.image_model import ImageModel

RED, BLOND = ("red hair", "glasses"), ("blond hair",)


@pytest.fixture(scope="module")
def faces():
    return ex.load_model("faces", "cpu")


@pytest.fixture(scope="module")
def y(faces):
    return 20 * ex.prior_noise(faces, 3, 0)


@pytest.fixture
def batches(faces):
    """The inputs of each call of the network."""
    network_inputs = []
    with faces.network.register_forward_pre_hook(lambda _, inputs: network_inputs.append(inputs)):
        yield network_inputs


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


def test_faces_has_twenty_labels_and_unconditional_models_none(faces, photo):
    assert [len(words) for words in faces.words.values()] == [6, 4, 3, 3, 4]
    assert faces.words["glasses"] == ("no glasses", "glasses", "sunglasses")
    assert photo.words == {}
    with pytest.raises(ex.InputError, match="accepts no prompt"):
        photo.given("glasses")


def test_guidance_is_that_of_two_separate_models(faces, y):
    conditioned, conditional = faces.given(*RED, guidance=3), faces.given(*RED, guidance=1)
    assert_close(conditioned.denoise(y, 20), ex.guided(conditional, faces, 3).denoise(y, 20))
    assert_close(conditioned.both(y, 20), (conditional.denoise(y, 20), faces.denoise(y, 20)))
    assert (conditional.denoise(y, 20) - faces.denoise(y, 20)).abs().max() > 0.05


@pytest.mark.parametrize(
    ("words", "guidance", "passes"), [(RED, 2, 2), (RED, 0, 2), (RED, 1, 1), ((), 2, 1)]
)
def test_both_passes_share_a_batch_and_both_count(faces, batches, words, guidance, passes):
    run = ex.sample(faces.given(*words, guidance=guidance), "dpm++2m", steps=2, n=2)
    assert run.calls == 2 * passes
    assert [len(inputs[0]) for inputs in batches] == [2 * passes] * 2


def test_prompt_and_guidance_can_differ_per_sample(faces, y, monkeypatch):
    prompts, ws = [RED, (), BLOND], [0.5, 2, 7]
    single_sample = [
        faces.given(*words, guidance=w).denoise(one[None], 20)
        for words, w, one in zip(prompts, ws, y, strict=True)
    ]
    monkeypatch.setattr(type(faces), "cpu_pixels_per_call", 4 * 96**2)  # Splits the second pass.
    assert_close(faces.given_each(prompts, ws).denoise(y, 20), torch.cat(single_sample))
    assert_close(faces.given_each([BLOND], ws).denoise(y, 20)[2:], single_sample[2])


def test_given_between_interpolates_linearly(faces, y, batches):
    faces.given_between(RED, BLOND, [0, 0.25, 1], guidance=1).denoise(y, 20)
    faces.given_each([RED, RED, BLOND], guidance=1).denoise(y, 20)
    walk, ends = (inputs[2] for inputs in batches)
    assert ends.sum(1).tolist() == [2, 2, 1]
    assert torch.equal(walk, torch.stack([ends[0], 0.75 * ends[0] + 0.25 * ends[2], ends[2]]))


def test_guided_model_has_the_image_model_interface(faces, y):
    conditioned = faces.given(*RED).under(ex.schedule("cosine"))
    assert isinstance(conditioned, ImageModel)
    assert (conditioned.is_slow, conditioned.device, conditioned.words) == (
        False,
        faces.device,
        faces.words,
    )
    reconditioned = conditioned.given(*BLOND)
    assert reconditioned.schedule is conditioned.schedule is not faces.schedule
    assert_close(reconditioned.denoise(y, 20), faces.given(*BLOND).denoise(y, 20))


def test_network_receives_every_trained_noise_level(faces, y, batches):
    for level in (0.001, 500, 20_000):
        faces.given(*RED).denoise(y[:1], level)
    assert [float(inputs[1]) for inputs in batches] == pytest.approx([0.01, 500, 1000])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: m.given("green hair"), "black hair, brown hair.*surprised"),
        (lambda m: m.given(["glasses"]), "black hair"),
        (lambda m: m.given("glasses", "sunglasses"), "no glasses, glasses, sunglasses"),
        (lambda m: m.given("sad", guidance=float("nan")), "guidance"),
        (lambda m: m.given_each([]), "list of one or more"),
        (lambda m: m.given_each([RED, BLOND], [1, 2, 3]), "2 prompts and 3 guidance values"),
        (lambda m: m.given_between(RED, BLOND, [2]), "share"),
        (lambda m: ex.sample(m.given_each([RED, BLOND]), n=3), "prompt count, 2, got 3"),
        (lambda m: ex.sample(m.given_each([RED], [2, 3]), n=3), "prompt count, 2, got 3"),
    ],
)
def test_invalid_prompt_raises_input_error(faces, call, message):
    with pytest.raises(ex.InputError, match=message):
        call(faces)


@pytest.mark.parametrize("words", [RED, ()])
def test_negative_prompt_replaces_the_null_condition(faces, y, words):
    positive, negative = (faces.given(*labels, guidance=1) for labels in (words, BLOND))
    actual = faces.given(*words, negative=BLOND, guidance=3).denoise(y[:1], 20)
    assert_close(actual, ex.guided(positive, negative, 3).denoise(y[:1], 20))


def test_negative_prompt_accepts_several_labels_of_one_group(faces):
    assert faces.given(negative=["glasses", "sunglasses"]).unconditional.vectors.sum() == 2
    with pytest.raises(ex.InputError, match="black hair"):
        faces.given(negative="green hair")


@pytest.mark.parametrize("guidance", [1.0, 2.0])
def test_per_sample_prompts_combine_with_per_sample_timesteps(guidance):
    model, prompts, times = ex.load_model("faces", "cpu"), [["red hair"], ["glasses"]], [700, 300]
    x_t = ex.prior_noise(model, 2, seed=0)
    expected = [
        model.given(*prompt, guidance=guidance).predict_x0(x[None], t)
        for prompt, x, t in zip(prompts, x_t, times, strict=True)
    ]
    actual = model.given_each(prompts, guidance).predict_x0(x_t, times)
    torch.testing.assert_close(actual, torch.cat(expected), atol=1e-3, rtol=0)
