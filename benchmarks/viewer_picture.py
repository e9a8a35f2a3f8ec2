"""Draws docs/images/ohif.png: the demo's hip in OHIF, after DLI-MAR. Run `python -m benchmarks.viewer_picture`."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.server.running import free_port, running
from tests.server.web.browser import Viewer, chromium


def main() -> None:
    port = free_port()
    with TemporaryDirectory() as folder:
        demo = [sys.executable, "-m", "petac", "demo", f"--port={port}", f"--site={folder}/site"]
        with running(demo, Path(folder), port) as server, chromium() as browser:
            viewer = Viewer(browser.new_context(viewport={"width": 1280, "height": 680}), server.url)
            viewer.page.goto(server.url)
            viewer.open_from_list("hip")
            viewer.press("Run")
            viewer.page.locator("button[data-cy=CircularBrush]").click()
            viewer.page.mouse.move(0, 0)  # away from the button, so that no tooltip shows
            viewer.wait_until("!viewport('result').getRenderingEngine()._animationFrameSet")
            viewer.page.screenshot(path=Path(__file__).parents[1] / "docs/images/ohif.png", animations="disabled")


if __name__ == "__main__":
    main()
