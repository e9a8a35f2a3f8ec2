import json
import zipfile

import numpy as np
import pytest
from typer.testing import CliRunner

from petac.cli.main import app
from petac.imaging.files import read_volume
from petac.imaging.interfile_image import read_interfile_image
from petac.mumap.sample import SAMPLE_SEED, simulate_phantom_scan
from petac.resources import resource
from tests.mumap.scanning import centre_mm

SAMPLE = resource("sample-data") / "head.zip"


def test_the_command_maps_the_sample_and_reports_a_bad_file(tmp_path):
    bad, out = tmp_path / "bad.zip", tmp_path / "out"
    zipfile.ZipFile(bad, "w").close()
    done = CliRunner().invoke(app, ["mumap", str(bad), str(SAMPLE), "--out", str(out)])
    assert done.exit_code == 2
    assert done.stderr.count("\n") == 1
    assert [path.name for path in out.iterdir()] == ["head"]

    _, truth = simulate_phantom_scan(np.random.default_rng(SAMPLE_SEED))
    mu, labels, uncertainty = (read_volume(out / f"head/{name}.nii.gz") for name in ("mu", "labels", "uncertainty"))
    assert centre_mm(mu) == pytest.approx(centre_mm(truth), abs=1.5)
    assert centre_mm(read_interfile_image(out / "head/mu.hv")) == pytest.approx(centre_mm(mu), abs=0.1)
    assert mu.values.sum() * mu.voxel_ml == pytest.approx(truth.values.sum() * truth.voxel_ml, rel=0.03)
    assert 0.003 < uncertainty.values[labels.values == 2].mean() < 0.02
    report = json.loads((out / "head/report.json").read_text())
    assert report["model"].startswith("sino2mumap-")
    assert report["figures"]["Bone, mL"] == pytest.approx((truth.values > 0.1134).sum() * truth.voxel_ml, rel=0.2)


def test_one_scan_s_randoms_are_not_used_for_another(tmp_path):
    arguments = ["mumap", str(SAMPLE), "other.hs", "--randoms", "randoms.hs", "--out", str(tmp_path)]
    done = CliRunner().invoke(app, arguments)
    assert done.exit_code == 2
    assert "belongs to one scan" in done.stderr
