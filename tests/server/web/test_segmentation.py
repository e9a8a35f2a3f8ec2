import io
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from pydicom.sr.codedict import codes

from petac.imaging.ct import read_ct
from petac.server.web.segmentation import segmentation_of
from tests.server.phantoms import write_dicom
from tests.server.web.poses import FLIPS, at, dciodvfy_errors, flipped, patient, voxels, voxels_of_seg

NAMES = ("soft_tissue", "bone")


def stack_of(folder, pose="HFS", **attributes):
    write_dicom(flipped(patient(), FLIPS[pose]), folder, **attributes)
    return read_ct(folder).stack


def written(stack, marks, names=NAMES, edited=True):
    """The SEG of a label with these rows of a position and a value, as it is read from a file."""
    label = np.zeros(stack.volume.values.shape, np.uint8)
    for *position_mm, value in marks:
        label[tuple(stack.volume.index_of(np.array(position_mm)).round().astype(int))] = value
    file = io.BytesIO()
    segmentation_of(label, names, stack, edited).save_as(file)
    return pydicom.dcmread(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("pose", FLIPS)
@pytest.mark.parametrize(
    "marks",
    [[], [(*at(40, 9, 3), 2)], [(*at(40, 9, 0), 1), (*at(41, 9, 0), 2), (*at(3, 50, 3), 1)]],
    ids=["empty", "first class missing", "two of five slices"],
)
def test_each_voxel_keeps_its_place_in_the_patient_and_its_name(tmp_path, pose, marks):
    seg = written(stack_of(tmp_path, pose), marks)
    assert voxels_of_seg(seg) == voxels(marks)
    assert [(item.SegmentNumber, item.SegmentLabel) for item in seg.SegmentSequence] == [*enumerate(NAMES, 1)]


def test_each_frame_names_the_tilted_slice_that_it_lies_on(tmp_path):
    stack = stack_of(tmp_path, shear_mm=0.5)
    seg = written(stack, [(*stack.volume.position_mm(np.array([5, 6, k])), 1) for k in (1, 4)])
    origins = {frame.header.SOPInstanceUID: frame.header.ImagePositionPatient for frame in stack.frames}
    assert len(seg.PerFrameFunctionalGroupsSequence) == 2
    for groups in seg.PerFrameFunctionalGroupsSequence:
        source = groups.DerivationImageSequence[0].SourceImageSequence[0].ReferencedSOPInstanceUID
        assert groups.PlanePositionSequence[0].ImagePositionPatient == origins[source]
    listed = seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence
    assert {reference.ReferencedSOPInstanceUID for reference in listed} == origins.keys()


def test_classes_have_their_snomed_codes(tmp_path):
    seg = written(stack_of(tmp_path), [], (*NAMES, "metal"), edited=False)
    assert [
        (item.SegmentedPropertyCategoryCodeSequence[0].CodeValue, item.SegmentedPropertyTypeCodeSequence[0].CodeValue)
        for item in seg.SegmentSequence
    ] == [
        (codes.SCT.Tissue.value, "87784001"),
        (codes.SCT.Tissue.value, codes.cid7166.Bone.value),
        (codes.SCT.PhysicalObject.value, codes.SCT.Implant.value),
    ]
    assert {item.SegmentAlgorithmType for item in seg.SegmentSequence} == {"AUTOMATIC"}


@pytest.mark.parametrize("character_set", ["ISO_IR 100", "ISO_IR 192"])
def test_it_belongs_to_the_sources_patient_and_study(tmp_path, character_set):
    stack = stack_of(tmp_path, SpecificCharacterSet=character_set, PatientName="Müller^Jo", PatientSex="U")
    seg, source = written(stack, []), stack.frames[0].header
    assert (seg.PatientName, seg.PatientID) == ("Müller^Jo", "patient-a")
    assert (seg.StudyInstanceUID, seg.FrameOfReferenceUID) == (source.StudyInstanceUID, source.FrameOfReferenceUID)


def test_only_the_same_label_gets_the_same_uids(tmp_path):
    stack = stack_of(tmp_path)
    first, again, other = (written(stack, [(*at(i, 9, 3), 1)]) for i in (40, 40, 41))
    assert first.SOPInstanceUID == again.SOPInstanceUID != other.SOPInstanceUID
    assert first.SeriesInstanceUID == again.SeriesInstanceUID != other.SeriesInstanceUID


def test_the_frames_of_a_multi_frame_ct_are_named_by_number(tmp_path):
    stack = stack_of(tmp_path)
    for frame in stack.frames:
        frame.header.SOPInstanceUID, frame.header.NumberOfFrames = "1.2.3", 5
    stack = replace(stack, frames=[replace(frame, index=4 - k) for k, frame in enumerate(stack.frames)])
    seg = written(stack, [(*at(5, 6, 1), 1)])
    [groups] = seg.PerFrameFunctionalGroupsSequence
    [source] = groups.DerivationImageSequence[0].SourceImageSequence
    assert (source.ReferencedSOPInstanceUID, source.ReferencedFrameNumber) == ("1.2.3", 4)
    assert len(seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence) == 1


@pytest.mark.browser
@pytest.mark.parametrize("marks", [[], [(*at(40, 9, 3), 2)]], ids=["empty", "one voxel"])
def test_dciodvfy_finds_no_error(tmp_path, marks):
    assert dciodvfy_errors(written(stack_of(tmp_path / "ct"), marks), tmp_path) == []
