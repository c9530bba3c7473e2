"""The page over a link of 20 Mbit/s and 20 ms, by Chromium's throttling, beside loopback."""

import statistics
import time
from functools import partial

from playwright.sync_api import Browser, BrowserContext, Page

from benchmarks.timing import print_row, read_cpu_seconds
from explorer.views.catalogue import VIEWS
from scripts.browser import LAPTOP, launch_chromium, open_view, run_app_process, wait_for_scene

LINK = {"offline": False, "latency": 20, "downloadThroughput": 2.5e6, "uploadThroughput": 2.5e6}
OPENINGS = {"Draw": "", "Forward, with its plots": "#v=2&view=forward"}
IDLE_SECONDS = 10
DRAG = """async () => {
    const slider = [...document.querySelectorAll('.timeline input')].find((e) => e.offsetWidth);
    const frame = () => new Promise(requestAnimationFrame);
    const start = await frame();
    let now;
    for (let i = 1; i <= 90; i++) {
        slider.value = (i * slider.max) / 90;
        slider.dispatchEvent(new Event('input', { bubbles: true }));
        now = await frame();
    }
    return 90000 / (now - start);
}"""
# From a change of settings: the seconds to the first frame and to the end, and the bytes until
# the end and in all.
RUN = """async ([name, changes]) => {
    const { editSettings } = await import('./explorer/assets/page/state.js');
    const stage = (await import('./explorer/assets/page/stage.js')).getVisibleStage();
    const { player } = stage;
    const [start, old] = [performance.now(), player.scene];
    const observer = new MutationObserver(() => observer.changed?.());
    observer.observe(player.element, { attributes: true });
    const until = async (done) => {
        while (!done()) await new Promise((changed) => (observer.changed = changed));
        return (performance.now() - start) / 1000;
    };
    const bytes = () => player.recording.reduce((sum, part) => sum + part.length, 0);
    editSettings(name, changes);
    stage.start();
    const first = await until(() => player.scene !== old);
    const [end, lead] = [await until(() => player.element.ariaBusy === 'false'), bytes()];
    await stage.filled;
    return [first, end, lead, bytes()];
}"""


def create_page(context: BrowserContext, throttled: bool) -> Page:
    page = context.new_page()
    if throttled:
        session = context.new_cdp_session(page)
        session.send("Network.enable")
        session.send("Network.emulateNetworkConditions", LINK)
    return page


def time_page_load(browser: Browser, address: str, throttled: bool) -> list[float]:
    """The seconds until the whole scene is there, from a cold cache and then from a warm one."""
    times = []
    with browser.new_context(viewport=LAPTOP) as context:
        for _ in range(2):
            page, start = create_page(context, throttled), time.perf_counter()
            page.goto(address, wait_until="commit")
            wait_for_scene(page)
            times.append(time.perf_counter() - start)
            page.wait_for_load_state("networkidle")
            page.close()
    return times


def benchmark_page_loads(browser: Browser, address: str) -> None:
    print_row(
        "Opening the page on", "Cold, loopback", "On the link", "Warm, loopback", "On the link"
    )
    for name, fragment in OPENINGS.items():
        visit = partial(time_page_load, browser, address + fragment)
        rounds = [visit(False) + visit(True) for _ in range(3)]
        cold, warm, slow_cold, slow_warm = map(statistics.median, zip(*rounds, strict=True))
        delays = (f"{slow_cold - cold:+.2f} s", f"{slow_warm - warm:+.2f} s")
        print_row(name, f"{cold:.2f} s", delays[0], f"{warm:.2f} s", delays[1])


def benchmark_idle(browser: Browser, address: str) -> None:
    with browser.new_context(viewport=LAPTOP) as context:
        page, session = context.new_page(), browser.new_browser_cdp_session()
        page.goto(f"{address}#v=2&view=forward")
        wait_for_scene(page)
        page.wait_for_timeout(15_000)  # For the garbage collections that follow a load.
        ids = [
            process["id"] for process in session.send("SystemInfo.getProcessInfo")["processInfo"]
        ]
        before = sum(map(read_cpu_seconds, ids))
        page.wait_for_timeout(1000 * IDLE_SECONDS)
        cpu_fraction = (sum(map(read_cpu_seconds, ids)) - before) / IDLE_SECONDS
    print_row("An idle page, in all the browser's processes", f"{cpu_fraction:.1%} of a core")


def time_run(page: Page, name: str, seed: int) -> list[float]:
    """Each seed is new to the server, so nothing comes from its cache."""
    open_view(page, name, wait=False, seed=0, run=False)
    page.locator(f"#{name}-view figure:visible").first.wait_for()
    page.wait_for_timeout(400)  # For Plotly to draw the axes.
    return page.evaluate(RUN, [name, {"seed": seed}])


def benchmark_every_view(browser: Browser, address: str, names: list[str]) -> None:
    print_row(
        "View",
        "First frame",
        "End",
        "On the link",
        "MB until the end",
        "In all",
        "Frames/s",
        "At 3x",
    )
    contexts = [browser.new_context(viewport=LAPTOP, device_scale_factor=k) for k in (1, 1, 3)]
    loopback_page, throttled_page, high_dpi_page = map(
        create_page, contexts, (False, True, False), strict=True
    )
    for page in (loopback_page, throttled_page, high_dpi_page):
        page.goto(f"{address}#v=2&view=forward&picture=coffee")
        wait_for_scene(page)
    for name in names:
        first, end, *_ = time_run(loopback_page, name, 11)
        _, throttled_end, lead, total = time_run(throttled_page, name, 12)
        open_view(high_dpi_page, name, seed=12)
        rates = [f"{page.evaluate(DRAG):.0f}" for page in (loopback_page, high_dpi_page)]
        times = (f"{first:.2f} s", f"{end:.2f} s", f"{throttled_end - end:+.2f} s")
        print_row(name, *times, f"{lead / 1e6:.1f}", f"{total / 1e6:.1f}", *rates)


def main(names: list[str] | None = None) -> None:
    with launch_chromium() as browser, run_app_process() as (address, _):
        if not names:
            benchmark_page_loads(browser, address)
            benchmark_idle(browser, address)
        benchmark_every_view(browser, address, names or list(VIEWS))
