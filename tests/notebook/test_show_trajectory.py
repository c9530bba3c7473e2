"""`ex.show` for a trajectory, and for the states of a student's own loop."""

from unittest.mock import patch

import pytest
import torch
from torch.nn.functional import pixel_shuffle

import explorer as ex
from explorer.core.data_space import LatentSpace
from explorer.images import make_image_grid, quantize_pixels
from explorer.scene.sending import encode_stream

MOONS = ex.shape("moons")
NORMAL_MODEL = ex.wrap(lambda x, t: 0 * x, "v", (3, 8, 8), ex.schedule("cosine"))
POINTS = [torch.zeros(3, 2), torch.ones(3, 2)]


def record_player(run, **settings):
    """Return the scene that `ex.show` encodes, and the list of each track's values."""
    with patch("explorer.notebook.player.encode_stream", wraps=encode_stream) as encoder:
        ex.show(run, **settings)
    scene, *frames = encoder.call_args.args[0]
    return scene, {name: [frame.tracks[name][0] for frame in frames] for name in frames[0].tracks}


def render_grid(images):
    return quantize_pixels(make_image_grid(images, 2, gap=2))


def test_image_frames_equal_states_and_predictions():
    run = ex.trajectory(NORMAL_MODEL, "ddpm", steps=3, n=4)
    _, tracks = record_player(run)
    for index, step in enumerate(run):
        assert tracks["x"][index].equal(render_grid(step.now.x))
        assert tracks["x0_hat"][index].equal(render_grid(step.now.x0_hat))
    assert tracks["x"][-1].equal(render_grid(run.run().result))
    assert tracks["t"] == run.times


@pytest.mark.parametrize("schedule", ["linear", "ve"])
def test_point_frames_equal_states_and_fit_window(schedule):
    run = ex.trajectory(MOONS.under(ex.schedule(schedule)), "ddim", steps=5, n=200)
    _, tracks = record_player(run)
    assert tracks["x"][-1].equal(run.run().result)
    assert all(x.abs().max() < w[2] for x, w in zip(tracks["x"], tracks["window"], strict=True))
    assert (len(set(tracks["extent"])) == 1) == (schedule == "linear")


def test_latents_are_decoded_through_data_space():
    def decode_latents(latents):
        return pixel_shuffle(latents, 2) / 2

    model = ex.wrap(lambda x, t: 0 * x, "v", (12, 4, 4), data_range=None)
    model.data_space = LatentSpace((12, 4, 4), (3, 8, 8), None, decode_latents)
    run = ex.trajectory(model, "ddim", steps=2, n=4)
    states = [run.start, *(step.x_u for step in run)]
    expected = torch.stack([render_grid(decode_latents(state)) for state in states])
    assert torch.stack(record_player(run)[1]["x"]).equal(expected)
    assert torch.stack(record_player(states, model=model)[1]["x"]).equal(expected)


def test_data_range_is_displayed_from_black_to_white():
    model = ex.wrap(lambda x, t: 0 * x, "v", (1, 2, 2), data_range=(0, 4))
    _, tracks = record_player([torch.zeros(1, 1, 2, 2), torch.full((1, 1, 2, 2), 4.0)], model=model)
    assert [frame.unique().tolist() for frame in tracks["x"]] == [[0], [255]]


def test_partial_run_has_no_prediction_pane():
    _, tracks = record_player(ex.trajectory(MOONS, timesteps=[1000, 700, 500]))
    assert (tracks["t"], "x0_hat" in tracks) == ([1000, 700, 500], False)


def test_generator_that_updates_in_place_keeps_each_state():
    x = torch.zeros(3, 2)
    _, tracks = record_player((x.add_(1) for _ in range(3)), times=[1, 0.5, 0])
    assert [float(state[0, 0]) for state in tracks["x"]] == [1, 2, 3]
    assert tracks["t"] == [1, 0.5, 0]


def test_long_run_reports_subsampling_and_first_invalid_step():
    states = torch.zeros(600, 20, 1, 4, 4)
    states[301:, 19] = torch.nan
    scene, tracks = record_player(states)
    assert (tracks["index"][0], tracks["index"][-1]) == (0, 599)
    assert len(tracks["index"]) <= 250
    assert "first 16 of the 20" in str(scene)
    assert "at step 301" in str(scene)


@pytest.mark.parametrize(
    ("run", "settings", "message"),
    [
        (ex.sample(MOONS, steps=1), {}, "ex.trajectory"),
        (ex.trajectory(MOONS), {"model": MOONS}, "already has both"),
        (MOONS, {}, "got GaussianMixture"),
        (torch.zeros(5, 2), {}, r"got float32 \(2,\)"),
        (torch.zeros(2, 1, 3, 4, 4, dtype=torch.uint8), {}, "got uint8"),
        (POINTS[:1], {}, "at least 2 states, got 1"),
        ([*POINTS, torch.zeros(4, 2)], {}, r"\(4, 2\) at index 2"),
        (torch.zeros(2, 1, 4, 6, 6), {}, "also pass model"),
        (POINTS, {"times": [1]}, "each of the 2 states"),
        (POINTS, {"position": 2}, "position"),
        (POINTS, {"steps": 2}, "steps"),
    ],
)
def test_invalid_run_raises_input_error(run, settings, message):
    with pytest.raises(ex.InputError, match=message):
        ex.show(run, **settings)
