from dataclasses import replace

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from petac.ct.simulate import simulate_slice
from petac.ct.simulator import anatomy
from petac.ct.simulator.canvas import Blob, Canvas
from petac.ct.simulator.implants import Insert
from petac.ct.simulator.scanner import CtScanner
from petac.errors import InputError
from tests.ct.patients import distance_mm, limb, limb_scan


def scan_rods(material, scanner, places=((-30, -20), (30, -20))):
    metal = limb().blank()
    for place in places:
        metal.paint(Blob(place, (5, 5)), 1)
    return scanner.scan(limb(), [Insert(material, metal.values)], np.random.default_rng(0))


def test_without_metal_the_scan_is_its_truth():
    scan = limb_scan(None)
    assert np.array_equal(scan.ct, scan.truth)
    assert scan.truth[distance_mm((0, -30)) < 12].mean() == pytest.approx(45, abs=2)
    assert (scan.truth - limb().values)[limb().values > -500].std() == pytest.approx(10, rel=0.05)


def test_hardening_darkens_the_line_between_two_rods_and_more_so_for_denser_metal():
    between = distance_mm((0, -20)) < 3
    titanium, iron = (scan_rods(name, CtScanner())[0][between].mean() for name in ("titanium", "iron"))
    assert iron < titanium < -50


def test_titanium_reads_as_on_an_extended_scale_and_brighter_at_a_lower_voltage():
    extended, inside = CtScanner(ceiling_hu=32000), distance_mm((30, -20)) < 3
    usual, low = (scan_rods("titanium", replace(extended, kvp=kvp))[0][inside].mean() for kvp in (120, 80))
    assert 7000 < usual < 11000  # 0.54 to 0.77 cm2/g from 70 to 60 keV
    assert low > 1.2 * usual


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_any_draw_is_repeatable_and_physical(seed):
    scan, again = (simulate_slice(None, "train", np.random.default_rng(seed), size=128) for _ in range(2))
    assert np.array_equal(scan.ct, again.ct)
    assert scan.ct.min() >= -1024
    assert 0 <= scan.mu_per_cm.min() <= scan.mu_per_cm.max() < 6


@given(st.floats(3, 30), st.floats(3, 30), st.floats(0, 6.3))
def test_an_ellipse_covers_its_area(long_mm, wide_mm, angle):
    canvas = Canvas.filled(128, 0.8, 0)
    canvas.paint(Blob((7.3, -4.1), (long_mm, wide_mm), angle), 1)
    assert canvas.values.sum() * 0.8**2 == pytest.approx(np.pi * long_mm * wide_mm, rel=0.02)


def test_held_out_patients_and_slices_with_metal_are_never_trained_on(tmp_path):
    for number in range(12):
        for part in "ab":
            slices = np.full((40, 40, 2), number, np.int16)
            slices[5, 5, 1] = 3000
            nibabel.save(nibabel.Nifti1Image(slices, np.diag([8.0, 8, 3, 1])), tmp_path / f"case-{number}{part}.nii.gz")
    rng = np.random.default_rng(0)
    train, test = (
        {anatomy.pick_slice(tmp_path, split, rng)[0].max() for _ in range(300)} for split in ("train", "test")
    )
    assert train | test == set(range(12))
    assert not train & test


def test_a_damaged_anatomy_file_is_named(tmp_path):
    (tmp_path / "case-1.nii.gz").write_text("no image")
    with pytest.raises(InputError, match=r"case-1\.nii\.gz: the file is"):
        anatomy.pick_slice(tmp_path, anatomy.split_of("case-1"), np.random.default_rng(0))


def test_a_folder_without_anatomy_is_refused(tmp_path):
    with pytest.raises(InputError, match="no metal-free NIfTI CT"):
        anatomy.pick_slice(tmp_path, "train", np.random.default_rng(0))
