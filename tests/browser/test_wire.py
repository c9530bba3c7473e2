"""What the player's scripts read is what Python sent."""

import base64
import io

import numpy as np
import pytest
import torch
import zxingcpp
from markupsafe import Markup
from PIL import Image
from playwright.sync_api import expect

import explorer as ex
from explorer.images import quantize_pixels
from explorer.scene import sending
from explorer.scene.layers import Timeline
from explorer.scene.stream import Keyframes, Scene
from explorer.scene.tracks import group_by_track
from scripts.browser import expect_new_scene, open_view, wait_for_scene
from tests.browser.driving import read_canvas

LAST = 9
# Each track's value at each position: when the run ends, and when all has arrived.
READ = """async ([content, names, last]) => {
    const { messages } = await import('./explorer/assets/player/wire.js');
    const { Tracks } = await import('./explorer/assets/player/tracks.js');
    const bytes = Uint8Array.from(atob(content), (letter) => letter.charCodeAt(0));
    const [tracks, states] = [new Tracks({}), []];
    const note = () => states.push(Object.fromEntries(names.map((name) => [name,
        Array.from({ length: last + 1 }, (_, at) => [...tracks.at(name, at).data].join())])));
    for await (const message of messages(new Blob([bytes]).stream())) {
        if (message.kind === 'Keyframes') tracks.append(message);
        if (message.kind === 'End') note();
    }
    return note() && states;
}"""


def generate_random_frames(seed):
    """Blends, smooth and clipped images, pure noise, points, and a track that stops early."""
    rng = np.random.default_rng(seed)
    shape = (int(rng.choice([1, 3])), *rng.integers(1, 24, 2))
    x0, frames = rng.normal(0, 0.1, shape).cumsum(-1).cumsum(-2), []
    for position in range(LAST + 1):
        sigma, eps = 3 * (1 - position / LAST), rng.normal(size=shape)
        floats = {"x": x0 + sigma * eps, "eps": eps / 3, "x0": x0, "flat": np.ones(shape[1:])}
        floats |= {"early": eps / 2} if position <= 4 else {}
        frame = {k: quantize_pixels(torch.tensor(v)).numpy() for k, v in floats.items()}
        frames.append(frame | {"points": rng.normal(0, 9, (5, 2)).astype("f")})
    return frames


@pytest.mark.parametrize("lead_bytes", [0, 3000, 10**9])
def test_end_frames_are_exact_and_intermediate_frames_within_one_level(
    browser, server, lead_bytes, monkeypatch
):
    monkeypatch.setattr(sending, "LEAD_BYTES", lead_bytes)
    page = browser.new_page()
    page.goto(f"{server[0]}robots.txt")
    for seed in range(8):
        frames = generate_random_frames(seed)
        stream = [Scene([Timeline(LAST, Markup(), "", follows=True)])]
        frames_per_message = 5 if seed % 2 else 1  # Frames in one message.
        for first in range(0, LAST + 1, frames_per_message):
            stream.append(
                Keyframes(
                    range(first, first + frames_per_message),
                    group_by_track(frames[first:][:frames_per_message]),
                )
            )
        content = base64.b64encode(
            b"".join(filter(None, sending.encode_stream(iter(stream))))
        ).decode()
        tracks_at_end, final_tracks = page.evaluate(READ, [content, list(frames[0]), LAST])
        for name in frames[0]:
            sent = [frame[name].ravel() for frame in frames if name in frame]
            assert np.array_equal(np.fromstring(tracks_at_end[name][-1], sep=","), sent[-1])
            for position, expected in enumerate(sent):
                error = abs(np.fromstring(final_tracks[name][position], sep=",") - expected)
                tolerance = abs(expected) / 4000 if name == "points" else 1
                assert (error <= tolerance * (0 < position < len(sent) - 1)).all()
    page.close()


def test_a_real_run_fills_in_and_a_second_visit_downloads_nothing(page, photo):
    open_view(page, "reverse", steps=12, seed=5)
    x_t = ex.add_noise(ex.load_image(ex.example_file("astronaut"))[None], 150, photo.schedule, 5)
    steps = list(ex.trajectory(photo, "ddpm", steps=12, x=x_t, t=150, seed=5))
    for position, step in enumerate(steps, 1):
        page.locator("#reverse-view .timeline input").fill(str(position))
        error = read_canvas(page, "reverse-xt").int() - quantize_pixels(step.x_u[0])
        assert error.abs().max() <= (position < 12)

    page.wait_for_function("location.hash.includes('position=12')")
    with expect_new_scene(page):
        page.reload()
    sizes = "performance.getEntries().map((entry) => entry.transferSize ?? 0)"
    assert sum(page.evaluate(sizes)) < 100_000
    assert torch.equal(read_canvas(page, "reverse-xt"), quantize_pixels(steps[-1].x_u[0]))


def test_an_idle_page_requests_no_animation_frames(browser, server):
    page = browser.new_page()
    page.add_init_script("""{ const native = requestAnimationFrame; globalThis.asked = 0;
        requestAnimationFrame = (callback) => (asked++, native(callback)); }""")
    page.goto(f"{server[0]}#v=2&view=forward")
    wait_for_scene(page)
    is_idle = """async () => { const before = asked;
        await new Promise((resume) => setTimeout(resume, 300)); return asked === before; }"""
    assert any(page.evaluate(is_idle) for _ in range(30))
    page.close()


def test_a_link_copied_on_the_server_names_the_address_for_others(page, server, monkeypatch):
    monkeypatch.setattr(server[1], "public_url", "http://192.0.2.7:7860/")
    page.get_by_role("button", name="Export", exact=True).click()
    link = f"http://192.0.2.7:7860/#{page.url.partition('#')[2]}"
    expect(page.get_by_label("Link", exact=True)).to_have_value(link)
    page.locator("dialog .qr").click()
    screenshot = Image.open(io.BytesIO(page.locator("dialog .qr").screenshot()))
    assert [code.text for code in zxingcpp.read_barcodes(screenshot)] == [link]
