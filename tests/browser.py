"""The viewer's page in headless Chromium, which can reach no host but loopback."""

import io
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from quicksplat_ns.mesh import read_mesh

FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",  # it asks for a logo and analytics
    "--no-proxy-server",
    "--disable-quic",
    "--use-angle=swiftshader",
    "--enable-unsafe-swiftshader",
]
# Drawing in software would take a whole core. So the page ticks slowly, and draws only if told to.
# Its clock is slowed to match, or it would blur the picture to catch up.
DRAW_ON_REQUEST = """
let drawing = false, waiting = new Map(), last = 0, now = 0;
performance.now = () => now;
const gl = WebGL2RenderingContext.prototype;
for (const name of Object.getOwnPropertyNames(gl).filter(n => /^(draw(Arr|Ele)|clear$)/.test(n))) {
    const real = gl[name];
    gl[name] = function (...values) { if (drawing) real.apply(this, values); };
}
window.requestAnimationFrame = call => (waiting.set(++last, call), last);
window.cancelAnimationFrame = id => waiting.delete(id);
function tick() {
    const due = waiting;
    waiting = new Map();
    now += 16;
    due.forEach(call => call(now));
}
setInterval(tick, 200);
window.draw = () => { drawing = true; tick(); drawing = false; };
"""
PATIENCE = 120_000  # milliseconds


class ViewerPage:
    def __init__(self, page):
        self.page, self.canvas = page, page.locator("canvas[data-engine]")

    def settle(self):
        """Of the changes within 50 ms, the page sends only the last."""
        self.page.evaluate("new Promise(done => setTimeout(done, 120))")

    def press(self, label):
        self.settle()
        self.page.get_by_text(label, exact=True).first.dispatch_event("click")

    def choose(self, label, option):
        self.settle()
        self.page.get_by_label(label, exact=True).first.dispatch_event("click")
        self.page.get_by_role("option", name=option, exact=True).first.dispatch_event("click")

    def wait_for(self, text):
        """Gives the whole text of the first element that has it."""
        found = self.page.get_by_text(text).first
        found.wait_for(state="attached")
        return found.text_content()

    def place(self, end, x, y):
        """An end of the ruler, at those shares of the picture's width and height."""
        self.press(f"Place the {end}")
        self.page.locator("canvas[style*='cursor: pointer']").wait_for()
        box = self.canvas.bounding_box()
        self.page.mouse.click(box["x"] + x * box["width"], box["y"] + y * box["height"])
        self.page.get_by_text("Click on the").wait_for(state="detached")

    def fill_vector(self, label, values):
        row = self.page.locator(f"div:has(> div > p > label:text-is('{label}'))")
        for index, value in enumerate(values):
            self.settle()
            row.locator("input").nth(index).fill(str(value))

    def shake(self):
        """Drags the camera a little way, and back."""
        mouse = self.page.mouse
        mouse.move(100, 200)
        mouse.down()
        for x in (110, 100):
            mouse.move(x, 200)
            self.page.wait_for_timeout(250)
        mouse.up()

    def saved_mesh(self):
        with self.page.expect_download() as download:
            self.press("Save the mesh")
        return read_mesh(download.value.path())

    def picture(self):
        """The 3D view [H, W, 3] as it is now."""
        self.page.evaluate("draw()")
        shot = self.page.screenshot(clip=self.canvas.bounding_box())
        return np.asarray(Image.open(io.BytesIO(shot)).convert("RGB")).astype(int)


@contextmanager
def chromium(width=640, height=360):
    """Gives a function from a port to its page. Skips the test where there is no Chromium."""
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed.")

    def visit(port):
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(PATIENCE)
        page.add_init_script(DRAW_ON_REQUEST)
        page.goto(f"http://127.0.0.1:{port}")
        return ViewerPage(page)

    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield visit
        browser.close()
