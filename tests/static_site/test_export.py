import json
from dataclasses import replace

import pytest
import torch

from explorer.cli import main
from explorer.models.inference.devices import CPU
from explorer.scene.layers import BLANK, Plot, Row, Timeline
from explorer.scene.marks import Trail
from explorer.scene.stream import Scene, create_keyframe
from explorer.scene.tracks import Array, Number, Tracks
from explorer.server.image_store import ImageStore
from explorer.server.registry import ModelRegistry
from explorer.static_site import export, output_directory
from explorer.static_site.encoding import Budget, encode_scene, subsample_keyframes
from explorer.static_site.output_directory import open_site_directory
from explorer.static_site.plan import list_presets, plan_scenes
from explorer.texts import LANGUAGES, MULTILINGUAL, select_language, use_language
from explorer.views.catalogue import VIEWS

MODEL_FILE = """
import explorer as ex
model = ex.wrap(lambda x, t: {scale} * x, shape=(2,))
"""


def export_views(directory, *options):
    main(["export-site", str(directory), "--views", "true_step", *options])


def read_site_data(directory):
    source = (directory / "explorer" / "page-data.js").read_text("utf-8")
    return json.loads(source.removeprefix("export default ").removesuffix(";"))


def test_foreign_directory_is_refused_and_unchanged(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(SystemExit, match="did not write"):
        export_views(tmp_path)
    with pytest.raises(SystemExit, match="Cannot write"):
        export_views(tmp_path / "index.html")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [
        ("index.html", "mine")
    ]


def test_unknown_view_creates_no_directory(tmp_path):
    with pytest.raises(SystemExit, match="--views"):
        main(["export-site", str(tmp_path / "site"), "--views", "forward,nothing"])
    assert not (tmp_path / "site").exists()


def test_concurrent_export_is_refused(tmp_path):
    with open_site_directory(tmp_path), pytest.raises(SystemExit, match="Another export"):
        export_views(tmp_path)


def test_export_resumes_repairs_and_enforces_the_size_limit(tmp_path, monkeypatch, capsys):
    compute_scene, call_count = export._compute_scene, 0

    def interrupt_third_run(*arguments):
        nonlocal call_count
        if (call_count := call_count + 1) == 3:
            raise KeyboardInterrupt
        return compute_scene(*arguments)

    monkeypatch.setattr(export, "_compute_scene", interrupt_third_run)
    with pytest.raises(SystemExit):
        export_views(tmp_path)
    export_views(tmp_path)
    assert "reused: 2." in capsys.readouterr().out

    damaged = tmp_path / read_site_data(tmp_path)["site"]["scenes"]["true_step"][0]["files"][0]
    expected, stale = damaged.read_bytes(), damaged.with_name("old.0.bin")
    for path in (damaged, stale, tmp_path / "CNAME"):
        path.write_text("x")
    monkeypatch.setattr(output_directory, "MAX_SITE_BYTES", 1_000_000)
    with pytest.raises(SystemExit, match="limit of 1 MB"):
        export_views(tmp_path)
    assert "computed: 1," in capsys.readouterr().out
    assert damaged.read_bytes() == expected
    assert (tmp_path / "CNAME").exists()
    assert not stale.exists()


def test_changed_model_invalidates_its_runs(tmp_path, monkeypatch):
    view = VIEWS["langevin"]
    monkeypatch.setattr(export, "plan_scenes", lambda *arguments: plan_scenes(*arguments)[:1])
    contents = []
    for scale in (0.5, 0.25):
        model_file = tmp_path / f"{scale}.py"
        model_file.write_text(MODEL_FILE.format(scale=scale))
        export.export_site(tmp_path / "site", [view.name], f"{model_file}:model", "cpu")
        [scene] = read_site_data(tmp_path / "site")["site"]["scenes"][view.name]
        assert scene["settings"]["denoiser"] == "model"
        contents.append((tmp_path / "site" / scene["files"][0]).read_bytes())
    assert contents[0] != contents[1]


def test_operators_model_gets_the_default_and_only_its_own_labels():
    models = ModelRegistry(CPU, ["fashion"])
    view = replace(VIEWS["draw"], site_grids=[{"words": [("glasses",)]}])
    scenes = plan_scenes(view, models)
    assert scenes[0]["model"] == "fashion"
    assert [scene["words"] for scene in scenes if scene["model"] == "fashion"] == [()]


def test_only_the_preset_that_asks_for_a_drawing_is_omitted():
    omitted = [(v.name, p) for v in VIEWS.values() for p in v.presets if p not in list_presets(v)]
    assert omitted == [("particles", "draw")]


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_grid_is_valid(view):
    scenes = plan_scenes(view, ModelRegistry(CPU, []))
    for grid in view.site_grids:
        for name, values in grid.items():
            assert {scene[name] for scene in scenes} >= set(values)


@pytest.mark.parametrize("name", VIEWS)
def test_multilingual_scene_equals_the_scene_of_each_language(name):
    view = VIEWS[name]
    resources = ModelRegistry(CPU, []).create_resources(ImageStore().get_image)

    def serialize_layers(language):
        with use_language(language):
            scene = next(filter(None, view.stream_scene(view.settings(), resources)))
        return json.dumps(
            scene.layers, default=lambda value: getattr(value, "__dict__", ""), ensure_ascii=False
        )

    multilingual = serialize_layers(MULTILINGUAL)
    for language in LANGUAGES:
        assert select_language(multilingual, language) == serialize_layers(language)


class Live(Tracks):
    image, loss, rare = Array(), Number(), Number()


def test_subsampling_keeps_every_value_at_the_kept_positions():
    messages = [create_keyframe(i, Live.loss(i), Live.image(torch.tensor([i]))) for i in range(7)]
    messages.append(create_keyframe(1, Live.rare(5)))
    keyframes = list(subsample_keyframes(messages, {0, 3, 6}, {"loss"}))

    def list_values(track):
        return [(k.positions[0], int(k.tracks[track][0])) for k in keyframes if track in k.tracks]

    assert list_values("image") == [(0, 0), (3, 3), (6, 6)]
    assert list_values("rare") == [(3, 5)]
    assert list_values("loss") == [(i, i) for i in range(7)]


def test_long_run_is_subsampled_to_about_the_budget():
    noise = torch.randn(101, 2000, generator=torch.Generator().manual_seed(0))
    plot = Plot(BLANK, {}, [Trail(Live.loss, Live.loss, "plain")])
    messages = [Scene([Row([plot]), Timeline(100, BLANK, "", follows=True)])]
    messages += [create_keyframe(i, Live.image(row), Live.loss(i)) for i, row in enumerate(noise)]
    complete_size = len(encode_scene(messages, Budget(10**9, 1)))
    assert len(encode_scene(messages, Budget(complete_size // 3, 10))) <= complete_size // 3
    assert len(encode_scene(messages, Budget(1, 50))) > complete_size // 2
