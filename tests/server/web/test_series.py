import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import Dataset

from petac.imaging.volume import Volume
from petac.server.case import Case, make_key
from petac.server.web.series import Series
from petac.server.web.studies import CT, MU, header_of
from tests.server.web.poses import orientations, plane_positions_mm

STUDY = header_of(Case.from_file("one", make_key("one"), "ct"))


def slices_of(volume, look=CT):
    series = Series(volume, look, "1.2", 1, STUDY)
    for number, header in enumerate(map(Dataset.from_json, series.metadata()), 1):
        stored = np.frombuffer(series.frame(number), "<i2").reshape(header.Rows, header.Columns)
        yield header, stored * float(header.RescaleSlope) + float(header.RescaleIntercept)


@given(orientations(), st.sampled_from([0.0, 0.7]))
def test_every_pixel_lies_where_its_voxel_does_and_the_patient_is_upright(turn, shear_mm):
    affine = np.array([[0.7, 0, 0, -9], [0, 1.1, shear_mm, 4], [0, 0, 2.5, 30], [0, 0, 0, 1]])
    volume = turn(Volume(np.arange(60, dtype=np.int16).reshape(5, 4, 3), affine))
    for header, values in slices_of(volume):
        assert list(header.ImageOrientationPatient) == [1, 0, 0, 0, 1, 0]
        rows, columns = np.indices(values.shape).reshape(2, -1)
        placing = header.ImagePositionPatient, header.ImageOrientationPatient, header.PixelSpacing
        indices = volume.index_of(plane_positions_mm(*placing, rows, columns))
        assert np.abs(indices - indices.round()).max() < 1e-6
        assert volume.values[tuple(indices.round().astype(int).T)].tolist() == values.ravel().tolist()


@pytest.mark.parametrize(
    "values", [[-1000, 0.45, 0.9, 3000], np.array([-1024, 0, 40_000, 60_000]), [0.0, 0, 0, 0]], ids=str
)
def test_fractions_and_an_extended_scale_survive(values):
    [(_, shown)] = slices_of(Volume(np.reshape(values, (2, 2, 1)), np.eye(4)))
    assert shown.T.ravel() == pytest.approx(values, abs=np.ptp(values) / 120_000 + 1e-6)


def test_a_slice_of_fractions_never_has_whole_extremes():
    # Cornerstone would hold such a slice as integers, and cut off the fractions between them.
    [(_, shown)] = slices_of(Volume(np.reshape([0, 0.45, 0.9, 65.0], (2, 2, 1)), np.eye(4)))
    assert shown.min() % 1


def test_mu_is_shown_in_the_unit_that_its_caption_names():
    [(header, shown)] = slices_of(Volume(np.reshape([0, 0.096, 0.15, 0.7], (2, 2, 1)), np.eye(4)), MU)
    assert (header.SeriesDescription, header.RescaleType) == ("Mu-map", "0.001/cm")
    assert shown.T.ravel() == pytest.approx([0, 96, 150, 700], abs=0.01)
