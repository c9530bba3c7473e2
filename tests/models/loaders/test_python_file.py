"""`file.py:name` runs as a script in its own directory, and leaks no import."""

import sys
from pathlib import Path
from types import ModuleType

import pytest
import torch

import explorer as ex

HEADER = "import argparse, sys, torch\nimport explorer as ex\n"
FOOTER = "\nmodel = ex.wrap(lambda x, t: 0 * x + get_value(), 'x0', (2,))\n"


def load_script(directory, body):
    (directory / "serve.py").write_text(HEADER + body + FOOTER)
    return ex.load_model(f"{directory / 'serve.py'}:model")


def sample_value(model):
    return float(ex.sample(model, steps=1).result.mean())


@pytest.mark.parametrize("module", ["unet", "nets.unet"])
@pytest.mark.parametrize(
    "body",
    [
        "from {} import VALUE\nget_value = lambda: VALUE",
        "def get_value():\n    from {} import VALUE\n    return VALUE",
    ],
)
def test_each_project_imports_its_own_modules(tmp_path, monkeypatch, module, body):
    host_module = ModuleType("unet")
    monkeypatch.setitem(sys.modules, "unet", host_module)
    models = []
    for value in (1, 2):
        path = tmp_path / str(value) / f"{module.replace('.', '/')}.py"
        path.parent.mkdir(parents=True)
        path.write_text(f"VALUE = {value}")
        models.append(load_script(tmp_path / str(value), body.format(module)))
    assert [sample_value(model) for model in models] == [1, 2]
    assert sys.modules["unet"] is host_module
    assert not {"nets", "nets.unet"} & sys.modules.keys()


@pytest.mark.parametrize("path", ["value.pt", "project/value.pt"])
def test_a_script_gets_no_arguments_and_finds_relative_paths(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["ddpm-explorer", "--model"])
    (tmp_path / "project").mkdir()
    torch.save(torch.tensor(3.0), tmp_path / "project" / "value.pt")
    body = f"argparse.ArgumentParser().parse_args()\nget_value = torch.load({path!r}).item"
    assert sample_value(load_script(tmp_path / "project", body)) == 3
    assert (Path.cwd(), sys.argv) == (tmp_path, ["ddpm-explorer", "--model"])


def test_a_pickle_finds_the_scripts_classes_in_main(tmp_path):
    main = sys.modules["__main__"]
    body = "import pickle\nclass Net:\n    value = 4\nnet = pickle.loads(b'c__main__\\nNet\\n.')\n"
    assert sample_value(load_script(tmp_path, body + "get_value = lambda: net.value")) == 4
    assert sys.modules["__main__"] is main


@pytest.mark.parametrize(
    ("body", "message"),
    [("sys.argv[1]", "IndexError"), ("sys.exit(2)", "SystemExit"), ("open('no.pt')", "no.pt")],
)
def test_a_failure_names_its_line_and_cause(tmp_path, body, message):
    with pytest.raises(ex.InputError, match=rf"serve\.py:3 .*{message}"):
        load_script(tmp_path, body)
