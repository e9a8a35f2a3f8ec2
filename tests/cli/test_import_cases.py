import shutil

import numpy as np
from typer.testing import CliRunner

from petac.cli.main import app
from petac.imaging.files import read_volume
from petac.pet.read import read_sinogram
from petac.pet.write import write_sinogram
from petac.resources import resource
from petac.server.datastore import open_datastore
from tests.server.phantoms import ct, metal_mask, saved, write_dicom


def petac_import(folder, *arguments):
    (folder / "studies").mkdir(exist_ok=True)
    return CliRunner().invoke(app, ["import", "--studies", str(folder / "studies"), *map(str, arguments)])


def test_cases_are_copied_in_and_a_bad_one_does_not_stop_the_others(tmp_path):
    inbox, sinogram = tmp_path / "inbox", read_sinogram(resource("sample-data") / "head.zip")
    write_dicom(ct(2), inbox / "smith")
    write_sinogram(sinogram, inbox / "head.hs")
    (inbox / "broken.nii.gz").write_bytes(b"junk")
    result = petac_import(tmp_path, inbox / "broken.nii.gz", inbox / "smith", inbox / "head.hs")
    assert result.exit_code == 2
    assert "broken.nii.gz: the file is truncated" in result.output
    shutil.rmtree(inbox)

    datastore = open_datastore(tmp_path / "studies" / "petac-site")
    head, smith = datastore.cases()
    assert np.array_equal(datastore.scan(smith).hu.values, ct(2).values)
    assert np.array_equal(read_sinogram(datastore.fetch(head)).counts, sinogram.counts)


def test_a_series_is_picked_and_brings_its_label(tmp_path):
    write_dicom(ct(1), tmp_path / "smith", "a", SeriesNumber=1)
    write_dicom(ct(2), tmp_path / "smith", "b", SeriesNumber=2)
    assert "choose one with --series" in petac_import(tmp_path, tmp_path / "smith").output
    label = saved(metal_mask(2), tmp_path / "label.nii.gz")
    assert petac_import(tmp_path, tmp_path / "smith", "--series", 2, "--label", label, "--patient", "p1").exit_code == 0

    [case] = open_datastore(tmp_path / "studies" / "petac-site").site_cases("ct")
    assert case.patient == "p1"
    assert np.array_equal(read_volume(case.label_file).values, metal_mask(2).values)
