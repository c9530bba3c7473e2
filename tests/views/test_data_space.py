"""Views on a model whose states are not images: x ↦ 2·pixel_unshuffle(x), in [-2, 2]."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import avg_pool2d, pixel_shuffle, pixel_unshuffle

import explorer as ex
from explorer.core.data_space import DataSpace, LatentSpace, PixelSpace
from explorer.core.noise import NoiseStream
from explorer.images import quantize_pixels
from explorer.views.catalogue import VIEWS
from explorer.views.display import MAX_DECODED_FRAMES
from explorer.views.view import Resources
from tests.views.conftest import ViewResult

IMAGE_SHAPE, STATE_SHAPE = (3, 16, 16), (12, 8, 8)
TOP_HALF = "w50 0,250 1000,250"  # Its edge lies between two rows of states.
FROM_IMAGE = {"source": "picture"}
CASES = {
    "draw": {"words": ["bun"], "negative": ["beard"]},
    "guidance": {},
    "morph": {"between": "words"},
    "redraw": {"words": ["bun"]},
    "reverse": {"steps": 8},
    "guesses": {"steps": 8},
    "inpaint": {"steps": 3, "repeats": 2, "mask": TOP_HALF},
    "compare": {"left_steps": 8, "right_steps": 3},
    "race": FROM_IMAGE | {"calls": 8},
    "path_error": {"samplers": ["ddim"]},
    "inversion": {"steps": 5},
}
LIKELIHOOD_CASES = {name: {"calls": 3} for name in ("bound", "term", "weights", "rate")}
# These tracks show quantities of the state space, so they depend on its shape or its scale.
STATE_TRACKS = {"one_example": {"error"}, "bound": {"map"}}


def encode(images):
    return 2 * pixel_unshuffle(images, 2)


def decode(states):
    return pixel_shuffle(states, 2) / 2


class ShuffledSpace(DataSpace):
    holds_images = True
    encode, decode = staticmethod(encode), staticmethod(decode)

    def __init__(self):
        super().__init__(STATE_SHAPE, (-2.0, 2.0))
        self.image_shape = IMAGE_SHAPE


class ToyNetwork:
    """A cheap nonlinear denoiser that depends on neighbouring pixels and on the labels."""

    backend, eager = SimpleNamespace(device=torch.device("cpu")), None

    def __call__(self, y, level, labels):
        if y.shape[1:] == STATE_SHAPE:
            return encode(self(decode(y), level, labels))
        bias = (labels * torch.linspace(-0.3, 0.3, labels.shape[1])).sum(1).view(-1, 1, 1, 1)
        return torch.tanh((y + avg_pool2d(y, 3, 1, 1)) / (2 + level**2) + bias)


@pytest.fixture
def run_in_space(faces, photo, monkeypatch):
    """Return a function that runs a view on the toy model in a data space, with matched noise."""
    sample_normal = NoiseStream.sample_normal

    def sample_matched_noise(stream):
        noise = sample_normal(stream)
        is_state = noise.shape[1:] == STATE_SHAPE
        return encode(noise.reshape(-1, *IMAGE_SHAPE)) if is_state else noise

    monkeypatch.setattr(NoiseStream, "sample_normal", sample_matched_noise)

    def run_in_space(space, name, settings, pixels=None):
        if pixels is None:
            pixels = quantize_pixels(ex.fit_image(ex.example_file("cat"), IMAGE_SHAPE))
        model, view = copy.copy(faces), VIEWS[name]
        model.network, model.data_space = ToyNetwork(), space
        resources = Resources(lambda _: pixels, {"toy": model, "photo": photo}.__getitem__)
        parsed = view.parse_settings(settings | {"model": "toy"})
        result = ViewResult(view.stream_scene(parsed, resources))
        result.model = model
        return result

    return run_in_space


def collect_images(result):
    return {
        (name, index): value
        for name, values in result.tracks.items()
        for index, value in enumerate(values)
        if isinstance(value, torch.Tensor) and value.dtype == torch.uint8
    }


def create_latent_space(decoder=decode):
    return LatentSpace(STATE_SHAPE, IMAGE_SHAPE, encode, decoder)


@pytest.mark.parametrize(
    ("name", "settings"), (CASES | LIKELIHOOD_CASES | {"one_example": {}}).items()
)
def test_a_view_shows_the_same_images_in_another_data_space(run_in_space, name, settings):
    expected, actual = (
        collect_images(run_in_space(space, name, settings))
        for space in (PixelSpace(IMAGE_SHAPE, (-1.0, 1.0)), ShuffledSpace())
    )
    assert actual.keys() == expected.keys()
    assert expected or name == "weights"  # It has plots only.
    for key in expected:
        if key[0] not in STATE_TRACKS.get(name, ()):
            torch.testing.assert_close(actual[key], expected[key], atol=1, rtol=0, msg=str(key))


def test_inside_runs_in_another_data_space(run_in_space):
    # The influence is that of one position of the state, so it differs from that of one pixel.
    result = run_in_space(ShuffledSpace(), "inside", {})
    assert result["influence"][0].shape == IMAGE_SHAPE


def test_every_view_that_takes_a_model_is_tested():
    names = {name for name, view in VIEWS.items() if hasattr(view.settings, "model")}
    assert names - {"latent", "attention"} == {*CASES, *LIKELIHOOD_CASES, "one_example", "inside"}


@pytest.mark.parametrize(("name", "settings"), CASES.items())
def test_a_view_runs_on_latents_and_its_code_decodes_them(run_in_space, name, settings):
    result = run_in_space(create_latent_space(), name, settings)
    assert result.find_missing_tracks() == set()
    assert "model.decode(" in result.code
    code = result.code.replace('ex.load_model("toy")', "toy")
    exec(code, namespace := {"toy": result.model})
    if name != "path_error":  # Its result is a list of errors.
        last = namespace["result"][-1]
        assert last.shape[-3:] == IMAGE_SHAPE


def test_draw_applies_the_negative_prompt(run_in_space):
    result = run_in_space(ShuffledSpace(), "draw", CASES["draw"])
    expected, baseline = (
        quantize_pixels(decode(ex.sample(model, "dpm++2m", steps=20, n=8).result))[0]
        for model in (result.model.given("bun", negative=["beard"]), result.model.given("bun"))
    )
    assert torch.equal(result["face0_x"][-1], expected)
    assert not torch.equal(expected, baseline)


def test_draw_decodes_each_sample_a_few_times_only(run_in_space):
    batches = []
    space = create_latent_space(lambda states: batches.append(len(states)) or decode(states))
    result = run_in_space(space, "draw", {})
    assert len(result["face0_x"]) == MAX_DECODED_FRAMES
    assert batches == [8] * (2 * MAX_DECODED_FRAMES - 1)


def test_hidden_pixels_do_not_reach_an_encoder_that_mixes_pixels(run_in_space):
    space = LatentSpace(STATE_SHAPE, IMAGE_SHAPE, lambda x: encode(avg_pool2d(x, 5, 1, 2)), decode)
    first = torch.full(IMAGE_SHAPE, 90, dtype=torch.uint8)
    second = first.clone()
    second[:, :8] = 255
    results = [run_in_space(space, "inpaint", CASES["inpaint"], x) for x in (first, second)]
    assert torch.equal(results[0]["x0_hat"][-1], results[1]["x0_hat"][-1])
