"""Records docs/demo.webp from the running app: `make recording`."""

import io
from pathlib import Path

from PIL import Image

from scripts.browser import LAPTOP, expect_new_scene, launch_chromium, open_tab, run_app_process

OUTPUT = Path(__file__).parent.parent / "docs" / "demo.webp"
SIZE = (1093, 614)


def main() -> None:
    frames: list[tuple[Image.Image, int]] = []
    with run_app_process() as (address, _), launch_chromium() as browser:
        page = browser.new_page(viewport=LAPTOP)

        def capture_frame(milliseconds: int) -> None:
            image = Image.open(io.BytesIO(page.screenshot()))
            frames.append((image.resize(SIZE, Image.Resampling.LANCZOS), milliseconds))

        def scrub_timeline(fractions: list[float], milliseconds: int, hold_ms: int = 1500) -> None:
            slider = page.locator(".timeline input:visible")
            for fraction in fractions:
                slider.fill(str(round(fraction * int(slider.get_attribute("max") or 0))))
                capture_frame(milliseconds)
            capture_frame(hold_ms)

        with expect_new_scene(page):
            page.goto(address)
        scrub_timeline([1], 600, 300)  # The first frame is also the still preview.
        scrub_timeline([0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1], 240, 1200)
        for label in ("red hair", "glasses"):
            with expect_new_scene(page):
                page.locator(".chips:visible").get_by_text(label, exact=True).click()
            capture_frame(1500)
        open_tab(page, "Guidance")
        scrub_timeline([0, 0.1, 0.2, 0.4], 600, 900)
        open_tab(page, "Latent space")
        scrub_timeline([0, 0.15, 0.35, 0.6], 500, 900)
        open_tab(page, "Redraw")
        with expect_new_scene(page):
            page.get_by_role("button", name="Turn the cat into a tiger").click()
        capture_frame(2200)
        open_tab(page, "Forward")
        scrub_timeline([0, 0.05, 0.1, 0.2, 0.35, 0.6, 1, 0.4, 0.15], 260, 900)
        open_tab(page, "Reverse")
        capture_frame(900)
        with expect_new_scene(page):
            page.locator("#denoise").click()
        scrub_timeline([step / 10 for step in range(1, 11)], 240)
        open_tab(page, "Compare")
        open_tab(page, "Race")
        capture_frame(2200)
        open_tab(page, "Training")
        open_tab(page, "Inside")
        capture_frame(2200)
        open_tab(page, "Likelihood")
        open_tab(page, "Your image")
        capture_frame(2200)
        open_tab(page, "Playground")
        scrub_timeline([0, 0.08, 0.14, 0.2, 0.3, 0.5, 0.7, 0.8, 0.86, 0.92, 1], 260)

    images, durations = zip(*frames, strict=True)
    images[0].save(OUTPUT, save_all=True, append_images=images[1:], duration=durations, quality=70)
    print(f"{OUTPUT}: {len(frames)} frames, {OUTPUT.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
