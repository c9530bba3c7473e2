"""The Training tab, with its targets, the finite-set denoiser and the run cache."""

import threading
import weakref
from itertools import islice, takewhile
from statistics import median

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import explorer as ex
from explorer.core.schedule import SCHEDULES
from explorer.models.conditional import create_network_model
from explorer.models.inspection import compute_half_radius
from explorer.models.networks.patch_unet import PatchArchitecture, PatchDenoiser
from explorer.models.targets import TARGETS
from explorer.scene.stream import Keyframes
from explorer.scene.wire import encode_message
from explorer.training.trainer import Trainer
from explorer.views.catalogue import VIEWS
from explorer.views.playground import flow
from explorer.views.training import face_runs, learning
from explorer.views.training.run_cache import RunCache
from explorer.views.view import Resources


@pytest.fixture(scope="module")
def small_faces():
    return ex.small_faces()


def test_the_small_faces_are_512_distinct_uncropped_images(small_faces):
    assert small_faces.shape == (512, 3, 32, 32)
    assert len(small_faces.unique(dim=0)) == 512
    assert -1 <= small_faces.min() < small_faces.max() <= 1
    # The upper corners are one flat background, which a misplaced cut would not give.
    assert (small_faces[:, :, 0, 0] == small_faces[:, :, 0, -1]).all(1).float().mean() > 0.9


@given(st.sampled_from(list(SCHEDULES)), st.integers(1, 1000), st.sampled_from(list(TARGETS)))
def test_every_target_is_one_prediction_and_its_loss_a_multiple_of_the_eps_loss(schedule, t, name):
    schedule_point, target = ex.schedule(schedule).at(t), TARGETS[name]
    a, sigma = schedule_point.a, schedule_point.sigma
    x0, eps, x0_hat = torch.randn(3, 9, dtype=torch.float64, generator=torch.manual_seed(t))
    x_t = a * x0 + sigma * eps
    eps_hat = (x_t - a * x0_hat) / sigma
    prediction = target.compute_target(x0_hat, eps_hat, a, sigma)
    torch.testing.assert_close(target.solve_x0_hat(prediction, x_t, a, sigma), x0_hat)
    error = (prediction - target.compute_target(x0, eps, a, sigma)).square()
    torch.testing.assert_close(
        error, target.compute_loss_weight(a, sigma) * (eps_hat - eps).square()
    )


def test_the_weights_are_the_known_ones():
    a, sigma = 0.6, 0.8
    weights = {name: target.compute_loss_weight(a, sigma) for name, target in TARGETS.items()}
    expected = {"eps": 1, "x0": 16 / 9, "v": 1 / a**2, "score": 1 / sigma**2, "velocity": 49 / 9}
    assert weights == pytest.approx(expected)


@pytest.mark.parametrize("schedule", ["linear", "flow"])
def test_one_example_keeps_its_error_map_under_every_target(run_view, schedule):
    eps, x0, score = (
        run_view("one_example", preset, model="fashion", schedule=schedule)
        for preset in (None, "picture", "score")
    )
    assert eps["loss"] == pytest.approx(eps["eps_loss"], rel=1e-3)
    for other in (x0, score):
        assert (other["error"][9].int() - eps["error"][9]).abs().max() <= 1
        product = torch.tensor(other["weight"]) * torch.tensor(other["eps_loss"])
        assert other["loss"] == pytest.approx(product.tolist(), rel=1e-2)
    assert x0["loss"][0] < x0["loss"][-1] / 100
    assert score["loss"][0] > 1000 * eps["loss"][0]


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("sampler", ["ddpm", "ddim"])
def test_the_exact_denoiser_can_only_copy(small_faces, schedule, sampler):
    model = ex.exact_denoiser(small_faces[:40], ex.schedule(schedule))
    neighbours = ex.nearest(ex.sample(model, sampler, steps=20, n=8).result, small_faces[:40])
    assert neighbours.distance.max() < 0.5
    assert neighbours.copied.all()
    assert len(neighbours.which.unique()) > 3


def test_the_exact_denoiser_is_a_softmax_over_the_set(small_faces):
    images, y = small_faces[:5].double(), small_faces[7:8].double()
    weights = (-(y - images).square().sum((1, 2, 3)) / (2 * 20**2)).softmax(0)
    expected = (weights.view(-1, 1, 1, 1) * images).sum(0, keepdim=True)
    torch.testing.assert_close(ex.exact_denoiser(images).denoise(y.float(), 20), expected.float())


def test_the_distance_is_in_grey_levels_and_a_face_that_was_not_seen_is_no_copy(small_faces):
    neighbours = ex.nearest(
        torch.full((1, 1, 2, 2), 0.2), torch.tensor([1.0, 0]).view(2, 1, 1, 1).repeat(1, 1, 2, 2)
    )
    assert (int(neighbours.which), float(neighbours.distance)) == (1, pytest.approx(25.5))
    assert not ex.nearest(small_faces[256:], small_faces[:256]).copied.any()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ex.train_pictures(x[0]),
        lambda x: ex.train_pictures(x[..., :20]),
        lambda x: ex.train_pictures(127.5 * (x + 1)),
        lambda x: ex.train_pictures(x, "noise"),
        lambda x: ex.train_pictures(x, schedule="cosine"),
        lambda x: ex.exact_denoiser(x.flatten(1)),
        lambda x: ex.nearest(x, x[:1]),
        lambda x: ex.nearest(x[..., :9], x),
        lambda x: ex.nearest(127.5 * (x + 1), x),
        lambda x: ex.look_inside(ex.exact_denoiser(x), x, 5, 0, 0),
        lambda x: ex.look_inside(ex.exact_denoiser(x), x[:1], 5, 32, 0),
        lambda x: ex.look_inside(ex.exact_denoiser(x), x[:1], 0, 0, 0),
    ],
)
def test_bad_arguments_are_refused(small_faces, call):
    with pytest.raises(ex.InputError):
        call(small_faces[:3])


@pytest.mark.parametrize(("target", "schedule"), list(zip(TARGETS, SCHEDULES, strict=True)))
def test_training_takes_any_square_and_preserves_the_global_rng_state(target, schedule):
    images, before = torch.zeros(2, 1, 7, 7), torch.get_rng_state()
    model = ex.train_pictures(images, target, schedule=ex.schedule(schedule), updates=2)
    assert torch.equal(torch.get_rng_state(), before)
    assert ex.sample(model, steps=3).result.abs().max() <= 1


def test_a_network_learns_to_draw_and_copies_only_a_small_set(run_view, small_faces):
    # Far shorter than the page's runs, but long enough for the presets' takeaways.
    many, four = run_view("learn_faces", updates=160), run_view("learn_faces", "four", updates=240)
    assert many["loss"][-1] < many["loss"][1] / 2
    assert four["loss"][-1] < 0.7 * many["loss"][-1]
    unseen = float(ex.nearest(small_faces[:64], small_faces[64:]).distance.mean())
    assert many["distance"][-1] < 1.2 * unseen < many["distance"][0]
    samples = many["x"][-1].float().unfold(1, 32, 34).unfold(2, 32, 34).flatten(1, 2) / 127.5
    assert samples.std(1).mean() > small_faces.std(0).mean() / 2  # The mean face would be as near.
    assert (many["copies"][-1], four["copies"][0]) == (0, 0)
    assert four["copies"][-1] >= 12

    noise = run_view("learn_faces", "noise", updates=60)
    assert many["update"][4] < 60
    assert noise["distance"][-1] > 1.5 * many["distance"][4]


def test_does_it_copy_shows_the_samples_of_learn_to_draw(run_view):
    result = run_view("copying", updates=20)
    assert (result["exact_copies"], result["many_copies"]) == ([6], [0, 0])
    for lane, count in (("few", "4"), ("many", "512")):
        alone = run_view("learn_faces", faces_seen=count, updates=20)
        assert torch.equal(result[f"{lane}0_both"][-1][..., :32], alone["x"][-1][:, :32, :32])


@pytest.mark.parametrize(
    ("name", "module", "settings"),
    [
        ("learn_faces", face_runs, {"updates": 20}),
        ("flow", flow, {"updates": 20, "shape": "gaussians"}),
        ("learning", learning, {"updates": 20, "chain_length": 5}),
    ],
)
def test_a_stopped_run_resumes_and_equals_an_uninterrupted_run(monkeypatch, name, module, settings):
    view, updates = VIEWS[name], []
    take_step = Trainer._take_step
    monkeypatch.setattr(Trainer, "_take_step", lambda *a: updates.append(1) or take_step(*a))

    def stream_scene():
        return view.stream_scene(view.parse_settings(settings), Resources(None, None))

    def encode_frames():
        return [
            encode_message(message) for message in stream_scene() if isinstance(message, Keyframes)
        ]

    monkeypatch.setattr(module, "RUNS", RunCache())
    uninterrupted = encode_frames()
    monkeypatch.setattr(module, "RUNS", RunCache())
    updates.clear()
    list(takewhile(lambda _: len(updates) < 8, stream_scene()))
    assert 0 < len(updates) < 20
    assert encode_frames() == uninterrupted
    assert len(updates) == 20


def test_a_run_on_a_drawing_is_not_reached_without_that_drawing(run_view):
    quick = {"shape": "drawn", "updates": 20, "chain_length": 5}
    left, right = (run_view("learning", drawing=dot, **quick) for dot in ("100,500", "900,500"))
    assert left["x"][-1][:, 0].mean() < 0 < right["x"][-1][:, 0].mean()


def create_counting_run(started):
    def start_run():
        started.append(1)
        for number in range(3):
            yield from (None, number)

    return start_run


def test_readers_share_a_run_and_the_oldest_run_is_evicted_first():
    runs, started = RunCache(max_count=2), []
    first, second = (runs.stream_run("a", create_counting_run(started)) for _ in range(2))
    assert next(first) is None
    assert next(second) == 0
    for key in "bc":
        list(runs.stream_run(key, create_counting_run([])))
    assert len(runs) == 2
    remaining = [[item for item in reader if item is not None] for reader in (first, second)]
    assert remaining == [[0, 1, 2], [1, 2]]  # They keep the evicted run.
    assert len(started) == 1
    list(runs.stream_run("a", create_counting_run(started)))
    assert len(started) == 2


def test_a_run_that_failed_is_restarted():
    def yield_then_fail():
        yield 0
        raise MemoryError

    runs = RunCache()
    with pytest.raises(MemoryError):
        list(runs.stream_run("a", yield_then_fail))
    assert [item for item in runs.stream_run("a", create_counting_run([])) if item is not None] == [
        0,
        1,
        2,
    ]


def test_the_ttl_of_a_run_counts_from_its_last_item():
    clock, started = [0.0], []
    runs = RunCache(ttl_seconds=600, timer=lambda: clock[0])
    for _ in islice(runs.stream_run("a", create_counting_run(started)), 3):
        clock[0] += 500
    next(runs.stream_run("a", create_counting_run(started)))
    assert len(started) == 1
    clock[0] += 601
    next(runs.stream_run("a", create_counting_run(started)))
    assert len(started) == 2


@pytest.mark.parametrize("name", ["learn_faces", "copying"])
def test_only_a_view_that_has_not_started_asks_for_train(run_view, name):
    for started in (False, True):
        scene = run_view(name, run=started, scene_only=True).scene
        assert ("Press Train" in repr(scene)) == (not started)


def test_a_run_expires_without_another_request_and_is_freed():
    runs, drawing, freed = RunCache(ttl_seconds=0.01), torch.zeros(1), threading.Event()
    weakref.finalize(drawing, freed.set)
    next(runs.stream_run("a", lambda held=drawing: iter([held])))
    del drawing
    assert freed.wait(30)
    assert len(runs) == 0


@pytest.mark.parametrize(
    ("model", "shapes", "summary"),
    [
        ("faces", ["3 × 96 × 96", "96 × 24 × 24", "128 × 12 × 12"], True),
        ("photo", ["3 × 64 × 64", "32 × 32 × 32", "64 × 16 × 16", "96 × 8 × 8"], False),
        ("fashion", ["1 × 28 × 28", "32 × 14 × 14", "64 × 7 × 7"], True),
    ],
)
def test_inside_shows_the_true_shapes_and_the_measured_radii(run_view, model, shapes, summary):
    result = run_view("inside", "photo" if model == "photo" else None, model=model)
    scene, radius = repr(result.scene), dict(zip(result["t"], result["radius"], strict=True))
    assert all(shape in scene for shape in shapes)
    assert ("Global vector" in scene, "no label" in scene) == (summary, model == "faces")
    assert (result["first_radius"], result["last_radius"]) == ([radius[1]], [radius[1000]])
    assert result.find_missing_tracks() == set()


@pytest.mark.parametrize(("picture", "model"), [("face-1", "faces"), ("64x64", "photo")])
def test_inside_uses_a_sent_face_or_an_upload_as_its_input(run_view, monkeypatch, picture, model):
    monkeypatch.setattr("explorer.views.training.inside.TIMES", [1])
    result = run_view("inside", picture=picture)
    original = run_view("schedules", picture=picture, scene_only=True)["x0"][0]
    assert result.scene.models == [model]
    x_1 = ex.fit_image(result["x"][0] / 127.5 - 1, original.shape)
    assert (x_1 - original).abs().mean() < 0.02


def test_inside_shows_every_stage_of_the_patch_unet():
    torch.manual_seed(0)
    architecture = PatchArchitecture(size=16, widths=(8, 64, 64), depths=(1, 1, 2))
    denoiser = PatchDenoiser(architecture).eval()
    for parameter in denoiser.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    model = create_network_model(denoiser, ex.schedule(), torch.device("cpu"))
    x_t = torch.randn(1, 3, 16, 16)
    inspection = ex.look_inside(model, x_t, 500, 3, 4)
    shapes = [(8, 8, 8), (64, 4, 4), (64, 2, 2)]
    assert [(down.shape, up.shape) for down, up in inspection.levels] == [(s, s) for s in shapes]
    expected = model.predict_x0(x_t, 500, clip=False)
    torch.testing.assert_close(inspection.x0_hat, expected, atol=1e-4, rtol=0)


@pytest.fixture
def measure_radii(run_view, monkeypatch):
    """measure_radii(model): the radii that Inside shows, as {t: radius} for each of five seeds."""
    monkeypatch.setattr("explorer.views.training.inside.TIMES", [1, 150, 700, 1000])

    def measure_radii(model):
        preset = "photo" if model == "photo" else None
        runs = (run_view("inside", preset, model=model, seed=seed) for seed in range(5))
        return [dict(zip(result["t"], result["radius"], strict=True)) for result in runs]

    return measure_radii


@pytest.mark.parametrize("model", ["photo", "fashion"])
def test_the_radius_of_influence_grows_with_t(measure_radii, model):
    for radius in measure_radii(model):
        assert radius[1] < radius[150] < radius[700]


def test_the_radius_of_influence_of_faces_nears_its_final_value_by_t_150(measure_radii):
    radii = measure_radii("faces")
    first, early, last = (median(radius[t] for radius in radii) for t in (1, 150, 1000))
    assert first < early == pytest.approx(last, rel=0.2)


@pytest.mark.parametrize(("schedule", "t"), [("linear", 300), ("flow", 1), ("cosine", 1000)])
def test_the_inspected_network_is_the_model_and_its_gradient_is_right(fashion, schedule, t):
    model = fashion.under(ex.schedule(schedule))
    schedule_point, x_t = (
        model.schedule.at(t),
        ex.add_noise(torch.zeros(1, 1, 28, 28), t, model.schedule, seed=0),
    )
    inspection = ex.look_inside(model, x_t, t, 9, 12)
    torch.testing.assert_close(inspection.x0_hat, model.predict_x0(x_t, t), atol=1e-4, rtol=0)
    perturbation = torch.zeros_like(x_t)
    perturbation[..., 9, 12] = step = max(0.05 * schedule_point.level, 1e-3)
    above, below = (
        model.predict_x0(x_t + sign * schedule_point.a * perturbation, t) for sign in (1, -1)
    )
    slope = float((above - below)[0, 0, 9, 12].abs()) / (2 * step)
    assert float(inspection.influence[9, 12]) == pytest.approx(slope, rel=0.1)
    assert not any(layer._forward_hooks for layer in model.network.eager.modules())


def test_a_label_changes_the_features_of_the_first_block():
    faces, x_t = ex.load_model("faces", "cpu"), torch.zeros(1, 3, 96, 96)
    unconditional, conditional = (
        ex.look_inside(model, x_t, 500, 0, 0) for model in (faces, faces.given("beard", guidance=1))
    )
    assert not torch.allclose(unconditional.levels[0][0], conditional.levels[0][0])


def test_a_model_that_cannot_be_inspected_uses_finite_differences_and_the_page_says_so():
    two = torch.tensor([[1.0, 1, 0], [-1, -1, 0]]).view(2, 1, 1, 3)  # Pixels 0 and 1 correlate.
    inspection = ex.look_inside(ex.exact_denoiser(two), torch.zeros(1, 1, 1, 3), 900, 0, 0)
    variance = ex.schedule().at(900).level ** 2
    assert (inspection.influence[0] * variance).tolist() == pytest.approx([1, 1, 0], abs=0.01)

    wrapped = ex.wrap(lambda x, t: x, predicts="eps", shape=(1, 8, 8), schedule=ex.schedule())
    view = VIEWS["inside"]
    resources = Resources(lambda _: torch.zeros(3, 9, 9, dtype=torch.uint8), lambda _: wrapped)
    scene, frame = islice(view.stream_scene(view.parse_settings({"model": "mine"}), resources), 2)
    assert "cannot be inspected" in repr(scene)
    assert {"x", "x0_hat", "influence"} <= set(frame.tracks)


def test_half_of_a_uniform_influence_lies_in_a_disc_of_half_the_area():
    radius = compute_half_radius(torch.ones(101, 101), 50, 50)
    assert torch.pi * radius**2 == pytest.approx(101**2 / 2, rel=0.01)
