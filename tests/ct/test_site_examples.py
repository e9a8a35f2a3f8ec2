import copy
from itertools import islice

import numpy as np
import pytest
import torch
from scipy import ndimage

from petac.ct.examples import METAL, labelled_example, simulated_example
from petac.ct.scanner_fit import fit_scanner
from petac.ct.simulator.canvas import Blob
from petac.ct.simulator.implants import Insert
from petac.ct.simulator.scanner import CtScanner
from petac.ct.tasks import DliTask, DlpTask
from petac.errors import InputError
from petac.imaging.files import write_volume
from petac.jobs.site_skills import skills_of
from petac.learning.rehearsal import is_rehearsal
from petac.learning.store import ModelStore
from petac.learning.task import SiteCase
from tests.ct.patients import IMPLANT_MM, PIXEL_MM, distance_mm, limb, limb_scan, volume


def learnt(folder, slices, label, count, task=DliTask):
    write_volume(volume(*slices), folder / "ct.nii.gz")
    case = SiteCase("patient", folder / "ct.nii.gz", label and volume(*label))
    return list(islice(task().learn_from(case, np.random.default_rng(0)), count))


def test_a_case_gives_its_mask_its_implant_in_new_places_and_scans_to_rehearse(tmp_path):
    scan, clean = limb_scan(), limb_scan(None)
    labelled, first, rehearsed, second = learnt(tmp_path, (scan.ct, clean.ct), (scan.metal, clean.metal), 4)
    assert np.array_equal(labelled["kind"] == METAL, scan.metal)
    assert "truth" not in labelled
    assert [is_rehearsal(example) for example in (labelled, first, rehearsed, second)] == [False, False, True, False]
    for example in (first, second):
        metal = example["kind"] == METAL
        assert metal.sum() == pytest.approx(scan.metal.sum(), rel=0.35)
        assert (metal & scan.metal).sum() < 0.7 * metal.sum()
        assert np.mean(example["truth"] > -500) == pytest.approx(np.mean(clean.ct > -500), rel=0.35)


def test_a_case_with_no_clean_slice_teaches_only_the_mask(tmp_path):
    scan = limb_scan()
    assert ["truth" in example for example in learnt(tmp_path, [scan.ct], [scan.metal], 3)] == [False]
    assert learnt(tmp_path, [scan.ct], [scan.metal], 3, DlpTask) == []


def test_a_case_with_no_label_lends_its_anatomy(tmp_path):
    [example] = learnt(tmp_path, [limb_scan(None).ct], None, 1)
    assert (example["kind"] == METAL).any()
    assert example["truth"].max() < 2500 < example["ct"].max()


def test_a_label_on_soft_tissue_is_not_learned_from(tmp_path):
    with pytest.raises(InputError, match="soft tissue"):
        learnt(tmp_path, [limb_scan().ct], [distance_mm((-30, -30)) < 10], 1)


@pytest.mark.parametrize(
    ("material", "scanner"),
    [
        ("iron", CtScanner(geometry=(1.2, 1.25, 1.05), window="sharp", kvp=100, scatter_share=0.05)),
        ("titanium", CtScanner(geometry=(2.8, 1.0, 1.6), window="hann", kvp=140, scatter_share=0.002)),
    ],
)
def test_the_fitted_scanner_foretells_the_shading_of_another_implant(material, scanner):
    patient, first, second, rng = limb(0), limb(0).blank(), limb(0).blank(), np.random.default_rng(0)
    first.paint(Blob(IMPLANT_MM, (16, 8)), 1)
    second.paint(Blob((-20, 25), (7, 14), 0.5), 1)
    fit = fit_scanner(scanner.scan(patient, [Insert(material, first.values)], rng)[0], patient, first.values)

    def artefact(scanner, material):
        ct, truth = scanner.scan(patient, [Insert(material, second.values)], rng)
        return ndimage.gaussian_filter(1.0 * ct - truth, 3)[(patient.values > -500) & (second.values == 0)]

    true = artefact(scanner, material)
    fitted, unfitted = (
        abs(artefact(*guess) - true).mean() for guess in [(fit.scanner, fit.material), (CtScanner(), "iron")]
    )
    assert fitted < 0.6 * unfitted, fit


def test_the_gate_sees_a_mask_that_has_swollen():
    scan, rng, task = limb_scan(), np.random.default_rng(0), DliTask()
    examples = [labelled_example(scan.ct, scan.metal, PIXEL_MM, rng), simulated_example(scan, rng)]
    network = ModelStore().load(task).network
    swollen = copy.deepcopy(network)
    with torch.no_grad():
        swollen.backbone.head.bias.view(6, -1)[3] += 2
    before, after = (skills_of(task).mask_errors(one, examples) for one in (network, swollen))
    assert before.keys() == {"labelled", "fitted"}
    assert all(before[kind] + 0.02 < after[kind] for kind in before)
