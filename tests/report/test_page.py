import base64
import io
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from petac.imaging.orientation import reorient_like
from petac.imaging.volume import Volume
from petac.report.page import Report, Table, write_report
from petac.report.pictures import Layer, planes, profile
from tests.imaging.made import BEAD_MM, grid_affine, sampled

CT = Volume(sampled(grid_affine()), grid_affine())


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"))


@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([-1, 1])] * 3))
def test_a_bead_on_the_left_front_and_top_shows_by_those_marks(order, signs):
    stored = reorient_like(CT, np.diag([*signs, 1.0])[:, [*order, 3]])
    nearest = {}
    for view in planes("", [Layer("CT", stored, (1000, 2000))], BEAD_MM).views:
        bright = pixels(view.images[0])[..., 0] > 128
        row, column = np.argwhere(bright).mean(axis=0) / bright.shape
        nearest[view.name] = view.marks[int(column > 0.5)] + (view.marks[2] if row < 0.5 else "")
    assert nearest == {"Axial": "LA", "Coronal": "LS", "Sagittal": "AS"}


def test_one_slice_has_one_plane_and_a_difference_of_zero_is_white():
    flat = CT.with_values(CT.values[:, :, :1])
    (view,) = planes("", [Layer("Change", flat, (-9, 9), colours="difference", minus=flat)]).views
    assert (pixels(view.images[0]) == 247).all()


def test_a_profile_runs_from_right_to_left_through_its_point():
    line = profile("", [Layer("CT", reorient_like(CT, np.diag([-1.0, -1, 1, 1])), (0, 1))], BEAD_MM)
    assert line.distances_mm[line.curves[0] > 1500].mean() == pytest.approx(0, abs=0.3)
    assert line.distances_mm[0] == pytest.approx(-48 - 14, abs=0.2)


def test_text_stays_text_and_the_page_asks_for_nothing(tmp_path):
    text = '"><script>alert(1)</script>{{ 7*7 }}'
    layers = [Layer(text, CT, (0, 0), text)]
    figures = {text: text, "Mean": np.float32(0.5), "Ratio": float("nan"), "Slices": np.int64(8)}
    pictures = [planes(text, layers), profile(text, layers)]
    write_report(
        Report(text, text + "\udcff", text, [text], [text], figures, [Table(text, [figures])], pictures), tmp_path
    )

    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;{{ 7*7 }}" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    summary = json.loads((tmp_path / "report.json").read_text())
    assert summary["figures"] == summary["tables"][text][0] == {text: text, "Mean": 0.5, "Ratio": None, "Slices": 8}
    assert (summary["model"], summary["warnings"]) == (text, [text])
