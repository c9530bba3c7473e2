"""The example notebook, executed with little training, and then opened in a real JupyterLab."""

import contextlib
import copy
import os
import re
import subprocess
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect

ROOT = Path(__file__).parent.parent.parent
PIXELS = "(canvas) => canvas.toDataURL()"


def execute_notebook():
    notebook = nbformat.read(ROOT / "examples" / "build-your-own.ipynb", 4)
    for cell in notebook.cells:
        cell.source = re.sub(r"UPDATES = \d+", "UPDATES = 3", cell.source).replace(
            '"n": 16', '"n": 2'
        )
    notebook.cells.append(nbformat.v4.new_code_cell('ex.show("forward", picture=faces[0])'))
    return NotebookClient(notebook, timeout=600).execute(env=os.environ | {"PYTHONPATH": str(ROOT)})


@contextlib.contextmanager
def launch_jupyterlab(directory):
    """Yield the URL of a JupyterLab server, with its token. Update checks are disabled."""
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    command += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    with subprocess.Popen(command, cwd=directory, stderr=subprocess.PIPE, text=True) as lab:
        try:
            found = (re.search(r"http://127\S+token=\w+", line) for line in lab.stderr)
            yield next(filter(None, found))[0]
        finally:
            lab.terminate()
            lab.communicate()


def test_homework_runs_and_saved_players_are_independent(browser, tmp_path, monkeypatch):
    for kind in ("DATA", "CONFIG", "RUNTIME"):
        (tmp_path / kind).mkdir()
        monkeypatch.setenv(f"JUPYTER_{kind}_DIR", str(tmp_path / kind))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = execute_notebook()
    [launch] = (cell for cell in notebook.cells if "ex.launch" in cell.source)
    assert '<iframe src="http://127.0.0.1:' in str(launch.outputs)
    notebook.cells = [cell for cell in notebook.cells if cell.source.startswith('ex.show("')]
    untrusted = copy.deepcopy(notebook)
    del untrusted.cells[1:]
    nbformat.write(untrusted, tmp_path / "untrusted.ipynb")
    nbformat.write(notebook, tmp_path / "saved.ipynb")
    NotebookNotary(data_dir=str(tmp_path / "DATA")).sign(notebook)

    with (
        launch_jupyterlab(tmp_path) as address,
        browser.new_context(viewport={"width": 1366, "height": 2600}) as context,
    ):
        page, external_urls = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on(
            "request",
            lambda r: r.frame.parent_frame and r.url[:5] != "data:" and external_urls.append(r.url),
        )
        page.goto(address)
        page.wait_for_function("globalThis.jupyterapp?.restored.then(() => true)")

        def run_command(name, **arguments):
            page.evaluate(
                "async (args) => void await jupyterapp.commands.execute(...args)",
                [name, arguments],
            )

        run_command(
            "docmanager:open",
            path="untrusted.ipynb",
            kernelPreference={"shouldStart": False, "canStart": False},
        )
        page.get_by_text("trust this notebook").wait_for()
        run_command(
            "docmanager:open",
            path="saved.ipynb",
            kernelPreference={"shouldStart": False, "canStart": False},
        )
        frames = [page.locator("iframe[srcdoc]").nth(index) for index in range(3)]
        players = [frame.content_frame for frame in frames]
        for player in players:
            player.locator('.player[aria-busy="false"]').wait_for()
        players[2].locator(".js-plotly-plot").first.wait_for()
        expect(page.get_by_text("trust this notebook")).to_have_count(1)

        sliders = [player.locator(".timeline input") for player in players]
        before = [int(slider.input_value()) for slider in sliders]
        canvas = players[0].locator("#reverse-xt")
        pixels = canvas.evaluate(PIXELS)
        players[0].locator("h1").click()
        page.keyboard.press("ArrowLeft")
        assert [int(slider.input_value()) for slider in sliders] == [before[0] - 1, *before[1:]]
        assert canvas.evaluate(PIXELS) != pixels
        for frame, player in zip(frames, players, strict=True):
            content_height = player.locator("body").evaluate("(body) => body.offsetHeight")
            expect(frame).to_have_attribute("height", str(content_height))

        run_command("apputils:change-theme", theme="JupyterLab Dark")
        players[1].locator("body.dark").wait_for()
        assert not external_urls
