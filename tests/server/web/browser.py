"""OHIF in Chromium, worked as a clinician works it. Every wait is for a condition, never for a time."""

import io
import json
import shutil
from contextlib import contextmanager

import numpy as np
from PIL import Image
from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 300_000
FLAGS = [
    *("--use-angle=swiftshader", "--enable-unsafe-swiftshader"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"),
    "--no-first-run",
]
IMPORTS = """
    const {ohif} = await import('/ohif/petac/ohif.js');
    const {viewport} = await import('/ohif/petac/viewports.js');
"""


@contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "These tests need chromium on PATH"
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=FLAGS) as browser:
        yield browser


class Viewer:
    def __init__(self, context, url):
        self.url, self.faults = url, []
        context.set_default_timeout(PATIENCE_MS)
        context.on("request", self._check_address)
        context.on("weberror", lambda error: self.faults.append(error.error.stack or error.error.message))
        # A request that the page's policy blocks is never made, so only the console shows the attempt.
        context.on("console", lambda line: "Content Security Policy" in line.text and self.faults.append(line.text))
        self.page = context.new_page()
        self.panel = self.page.locator("[data-cy=petac-panel]")

    def _check_address(self, request):
        if not request.url.startswith((f"{self.url}/", f"blob:{self.url}/", "data:")):
            self.faults.append(f"a request for {request.url}")

    def open_from_list(self, patient):
        self.page.locator("tr[data-cy^=studyRow]", has_text=patient).click()
        self.page.get_by_role("button", name="Review").click()
        self.wait_for_case()

    def wait_for_case(self):
        expect(self.button("Run").or_(self.panel.get_by_role("alert"))).to_be_visible()
        assert self.error() is None

    def error(self):
        """Once the panel is idle: what it reports as wrong, if anything."""
        expect(self.panel).to_have_attribute("aria-busy", "false")
        return next(iter(self.panel.get_by_role("alert").all_inner_texts()), None)

    def button(self, name):
        return self.panel.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()
        assert self.error() is None

    def choose(self, label, option):
        self.panel.get_by_role("combobox", name=label, exact=True).click()
        self.page.get_by_role("option", name=option, exact=True).click()
        expect(self.page.get_by_role("listbox")).to_have_count(0)
        assert self.error() is None

    def next_case(self):
        with self.page.expect_event("load"):
            self.button("Next case").click()
        self.wait_for_case()

    def evaluate(self, body, argument=None):
        return self.page.evaluate(f"async argument => {{ {IMPORTS} {body} }}", argument)

    def wait_until(self, condition, argument=None):
        body = f"while (!({condition})) await new Promise(requestAnimationFrame);"
        limit = f"const end = Date.now() + {PATIENCE_MS};"
        self.evaluate(
            limit + body.replace("await", "if (Date.now() > end) throw Error('timed out'); else await"), argument
        )

    def height_mm(self, viewport):
        return self.evaluate("return viewport(argument).getImageData().origin[2]", viewport)

    def scroll_to(self, height_mm):
        """With the wheel, on the left; the right must follow."""
        self.page.mouse.move(*self.on_screen([0, 0, height_mm]))
        while abs(gap_mm := height_mm - (now_mm := self.height_mm("source"))) > 0.01:
            self.page.mouse.wheel(0, 100 * np.sign(gap_mm))
            heights = "['source', 'result'].map(name => viewport(name).getImageData().origin[2])"
            self.wait_until(f"{heights}.every(height => height !== argument)", now_mm)
        assert abs(self.height_mm("result") - height_mm) < 0.01

    def on_screen(self, position_mm, viewport="source"):
        return self.evaluate(
            """const shown = viewport(argument.viewport), box = shown.element.getBoundingClientRect();
            const [x, y] = shown.worldToCanvas(argument.position);
            return [box.left + x, box.top + y];""",
            {"position": [float(value) for value in position_mm], "viewport": viewport},
        )

    def colour_at(self, position_mm, viewport="source"):
        """Red, green and blue as the screen has them."""
        self.wait_until("!viewport(argument).getRenderingEngine()._animationFrameSet", viewport)
        x, y = self.on_screen(position_mm, viewport)
        picture = self.page.screenshot(clip={"x": round(x), "y": round(y), "width": 1, "height": 1})
        return np.array(Image.open(io.BytesIO(picture)).convert("RGB"), int)[0, 0]

    def dab(self, tool, position_mm):
        """One short stroke, which must change the label."""
        self.page.locator(f"button[data-cy={tool}]").click()
        self.evaluate(
            """window.stroked = false;
            const event = ohif.cornerstoneTools.Enums.Events.SEGMENTATION_DATA_MODIFIED;
            const note = ({detail}) => (stroked ||= detail.modifiedSlicesToUse);
            ohif.cornerstone.eventTarget.addEventListener(event, note);"""
        )
        self.page.mouse.click(*self.on_screen(position_mm))
        self.wait_until("stroked && !ohif.cornerstoneTools.state.isInteractingWithTool")

    def drag(self, tool, position_mm):
        self.page.locator(f"button[data-cy={tool}]").click()
        x, y = self.on_screen(position_mm)
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        self.page.mouse.move(x + 20, y + 20, steps=2)
        self.page.mouse.up()

    def shown_label(self):
        """Each labelled voxel as Cornerstone places it: its position in mm, and its value."""
        rows = self.evaluate(
            """const {cache, metaData} = ohif.cornerstone;
            const {imageIds} = ohif.segmentationService.getSegmentations()[0].representationData.Labelmap;
            return JSON.stringify(imageIds.flatMap(imageId => {
              const plane = metaData.get('imagePlaneModule', imageId);
              return [...cache.getImage(imageId).voxelManager.getScalarData()].flatMap((value, index) => {
                const across = (index % plane.columns) * plane.columnPixelSpacing;
                const down = Math.floor(index / plane.columns) * plane.rowPixelSpacing;
                const position = plane.imagePositionPatient.map(
                  (start, axis) => +start + across * plane.rowCosines[axis] + down * plane.columnCosines[axis]);
                return value ? [[...position, value]] : [];
              });
            }));"""
        )
        return np.reshape(json.loads(rows), (-1, 4))

    def shown_value(self, position_mm, viewport):
        return self.evaluate(
            """const {imageData, voxelManager} = viewport(argument.viewport).getImageData();
            const [i, j] = imageData.worldToIndex(argument.position).map(Math.round);
            return voxelManager.getAtIJK(i, j, 0);""",
            {"position": [float(value) for value in position_mm], "viewport": viewport},
        )
