import tracemalloc
import zipfile
from dataclasses import replace

import nibabel
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from petac.errors import InputError
from petac.pet.acquisition import Acquisition
from petac.pet.layout import Layout
from petac.pet.limits import check_size
from petac.pet.read import read_sinogram
from petac.pet.rebin import rebin
from petac.pet.scanner import find_scanner
from petac.pet.sinogram import Sinogram
from petac.pet.write import write_sinogram
from tests.pet.phantoms import SCANNER, cylinder, scan

STIR = """!INTERFILE :=
name of data file := scan.s
originating system := unknown
patient orientation := head_in
patient rotation := supine
imagedata byte order := LITTLEENDIAN
applied corrections := {None}
!number format := float
!number of bytes per pixel := 4
number of dimensions := 4
matrix axis label [4] := segment
!matrix size [4] := 3
matrix axis label [3] := view
!matrix size [3] := 4
matrix axis label [2] := axial coordinate
!matrix size [2] := { 2,3,2}
matrix axis label [1] := tangential coordinate
!matrix size [1] := 5
minimum ring difference per segment := { -1,0,1}
maximum ring difference per segment := { -1,0,1}
Number of rings := 3
Number of detectors per ring := 16
Inner ring diameter (cm) := 60
Average depth of interaction (cm) := 0.7
Distance between rings (cm) := 0.5
Default bin size (cm) := 0.3
View offset (degrees) := 0
"""
SIEMENS = """!INTERFILE:=
!originating system:=1104
%SMS-MI version number:=3.4
!name of data file:=scan.s
%compression:=off
%study time (hh:mm:ss GMT+00:00):=17:33:38
isotope name:=F-18
isotope gamma halflife (sec):=6586.2
image data byte order:=LITTLEENDIAN
%patient orientation:=FFS
!PET data type:=emission
number format:=signed integer
!number of bytes per pixel:=2
number of dimensions:=3
matrix axis label[1]:=bin
matrix axis label[2]:=projection
matrix axis label[3]:=plane
matrix size[1]:=6
matrix size[2]:=4
matrix size[3]:=303
start horizontal bed position (mm):=-500
start vertical bed position (mm):=150
%axial compression:=11
%maximum ring difference:=16
%segment table:={109,97,97}
%energy window lower level (keV) [1]:=435
%energy window upper level (keV) [1]:=650
applied corrections:=
%method of random correction:=none
%number of TOF time bins:=13
number of scan data types:=2
scan data type description[1]:=prompts
scan data type description[2]:=randoms
data offset in bytes[1]:=100
data offset in bytes[2]:=189172
!image duration (sec):=1140
""".replace("\n", "\r\n")
COUNTS = np.arange(1, 141, dtype=np.float32).reshape(4, 5, 1, 7)


def stored(counts=COUNTS, axes=(0, 2, 1), dtype="<f4", segments=((0, 2), (2, 5), (5, 7))):
    parts = (counts[:, :, tof, slice(*ends)] for tof in range(counts.shape[2]) for ends in segments)
    return b"".join(part.transpose(axes).astype(dtype).tobytes() for part in parts)


def files(folder, changes="", data=None, header=STIR):
    """A later line of a header replaces an earlier one."""
    (folder / "scan.hs").write_bytes((header + changes).encode())
    (folder / "scan.s").write_bytes(stored() if data is None else data)
    return folder / "scan.hs"


def zipped(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


FORMS = {
    "plain": ("", stored()),
    "planes first": (
        "matrix axis label [3] := axial coordinate\nmatrix size [3] := {2,3,2}\n"
        "matrix axis label [2] := view\nmatrix size [2] := 4",
        stored(axes=(2, 0, 1)),
    ),
    "segments in another order": (
        "matrix size [2] := {3,2,2}\nminimum ring difference per segment := {0,1,-1}\n"
        "maximum ring difference per segment := {0,1,-1}",
        stored(segments=((2, 5), (5, 7), (0, 2))),
    ),
    "big-endian": ("imagedata byte order := BIGENDIAN", stored(dtype=">f4")),
    "no byte order": ("imagedata byte order :=", stored(dtype=">f4")),
    "double": ("number format := long float\nnumber of bytes per pixel := 8", stored(dtype="<f8")),
    "bytes": ("number_format := Unsigned Integer ; counts\nNUMBER OF BYTES PER PIXEL:=1", stored(dtype="u1")),
    "scaled": (
        "number format := signed integer\nnumber of bytes per pixel := 2\nimage scaling factor[1] := 0.25",
        stored(4 * COUNTS, dtype="<i2"),
    ),
    "offset": ("data offset in bytes[1] := 512", bytes(512) + stored()),
    "continued line": ("matrix size [2] := {2, \\\n 3, 2}", stored()),
    "a path on another machine": ("name of data file := /home/lab/simpet/Results/scan.s", stored()),
    "a Windows path": ("name of data file := D:\\lab\\scan.s", stored()),
    "frames": ("number of time frames := 2\nimage scaling factor[2] := 2", stored(COUNTS / 2) + stored(COUNTS / 4)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_file_gives_the_same_counts(tmp_path, form):
    sinogram = read_sinogram(files(tmp_path, *FORMS[form]))
    assert (sinogram.counts == COUNTS).all()
    assert sinogram.layout.offsets_mm[3] == pytest.approx(307 * np.sin(np.pi / 16))


def test_time_of_flight_bins_are_put_in_order(tmp_path):
    counts = COUNTS * np.array([1, 2, 3], np.float32)[:, None]
    lines = """number of dimensions := 5\nmatrix axis label [5] := timing positions\nmatrix size [5] := 3
    TOF mashing factor := 5\nMaximum number of (unmashed) TOF time bins := 15\nSize of unmashed TOF time bins (ps) := 80
    TOF timing resolution (ps) := 500\nTOF bin order := {0, 1, -1}"""
    sinogram = read_sinogram(files(tmp_path, lines, stored(counts[:, :, [1, 2, 0]])))
    assert (sinogram.counts == counts).all()
    assert sinogram.layout.tof_centres_mm == pytest.approx([-59.96, 0, 59.96], abs=0.01)


def test_simpets_numbers_win_over_the_scanner_that_it_names(tmp_path):
    lines = "originating system := GE Discovery ST\napplied corrections :=\neffective central bin size (cm) := 0.3559"
    layout = read_sinogram(files(tmp_path, lines)).layout
    assert layout.offsets_mm == pytest.approx(3.559 * np.arange(-2, 3))
    assert (layout.scanner.rings, layout.scanner.view_offset_deg, layout.scanner.window_kev) == (3, 0, (375, 650))


def test_simpets_energy_resolution_in_kev_and_bins_that_span_the_ring(tmp_path):
    lines = """!applied corrections := \nEnergy_resolution := 81.76\nAverage depth of interaction (cm) := 0
    effective central bin size (cm) := 15"""
    layout = read_sinogram(files(tmp_path, lines)).layout
    assert layout.scanner.energy_resolution == pytest.approx(0.16)
    assert layout.offsets_mm[0] == -layout.scanner.radius_mm


def test_applied_corrections_are_kept(tmp_path):
    path = files(tmp_path, "applied corrections := {radial arc-correction, Attenuation correction, normalization}")
    sinogram = read_sinogram(path)
    assert sinogram.acquisition.corrections == {"attenuation", "normalisation"}
    assert sinogram.layout.arc_bin_mm == 3


def test_siemens_prompts_and_delayeds_are_told_apart(tmp_path):
    segment = np.repeat([0, -1, 1], [109, 97, 97])[:, None, None] + np.zeros((4, 6))
    prompts = [100 + 10 * tof + segment for tof in (0, 1, -1, 2, -2, 3, -3, 4, -4, 5, -5, 6, -6)]
    data = bytes(100) + np.array([*prompts, 26 + 0 * segment], "<i2").tobytes()
    sinogram = read_sinogram(files(tmp_path, data=data, header=SIEMENS))
    assert (sinogram.counts == 100 + 10 * np.arange(-6, 7)[:, None] + np.repeat([-1, 0, 1], [97, 109, 97])).all()
    np.testing.assert_allclose(sinogram.randoms, np.full((4, 6, 1, 303), 2), rtol=1e-5)
    assert sinogram.acquisition == Acquisition("FFS", (-500, 150), ((0, 1140),), "F-18", 6586.2)
    assert (sinogram.layout.arc_bin_mm, sinogram.layout.tof_bin_ps) == (None, 312)
    with pytest.raises(InputError, match="truncated"):
        read_sinogram(files(tmp_path, data=data[:-2], header=SIEMENS))
    with pytest.raises(InputError, match="compressed"):
        read_sinogram(files(tmp_path, "%compression:=on", data, SIEMENS))


def test_a_list_of_frames_is_summed_also_from_a_zip(tmp_path):
    members = {"all.hs": "Multi :=\ntotal number of data sets := 2\ndata set[1] := f1.hs\ndata set[2] := f2.hs\nEnd :="}
    for frame in (1, 2):
        times = f"image duration (sec)[1] := 60\nimage relative start time (sec)[1] := {100 * frame}"
        members |= {
            f"f{frame}.hs": f"{STIR}name of data file := f{frame}.s\n{times}",
            f"f{frame}.s": stored(frame * COUNTS),
        }
    sinogram = read_sinogram(zipped(tmp_path / "frames.zip", members))
    assert (sinogram.counts == 3 * COUNTS).all()
    assert sinogram.acquisition.frames == ((100, 60), (200, 60))


def test_a_zip_from_a_mac_with_a_folder_inside(tmp_path):
    members = {
        "my scan/scan.hs": STIR,
        "my scan/scan.s": stored(),
        "__MACOSX/my scan/._scan.hs": "\0",
        ".DS_Store": "\0",
    }
    assert (read_sinogram(zipped(tmp_path / "scan.ZIP", members)).counts == COUNTS).all()
    assert [path.name for path in tmp_path.iterdir()] == ["scan.ZIP"]


@pytest.mark.parametrize("name", ["../scan.s", "..\\scan.s", "{outside}/scan.s", "sub/../../scan.s", ".."])
def test_a_header_cannot_name_a_file_outside_its_folder_or_zip(tmp_path, name):
    files(tmp_path)
    (upload := tmp_path / "upload" / "sub").mkdir(parents=True)
    header = f"{STIR}name of data file := {name.format(outside=tmp_path)}"
    (upload.parent / "scan.hs").write_text(header)
    for path in (upload.parent / "scan.hs", zipped(tmp_path / "scan.zip", {"scan.hs": header})):
        with pytest.raises(InputError, match="must lie beside the header"):
            read_sinogram(path)


FAULTS = {
    "is empty: it has 0 bytes": ("", b""),
    "truncated: it has 556 bytes of 560": ("", stored()[:-4]),
    "does not match its header": ("", stored(dtype="<f8")),
    "every bin is 0": ("", bytes(560)),
    "NaN": ("", stored(np.where(COUNTS == 77, np.nan, COUNTS))),
    "byte order": ("imagedata byte order := BIGENDIAN", None),
    "template with no data": ("name of data file := scan.hs", None),
    "number format 'ASCII'": ("number format := ASCII", None),
    "do not match its number of segments": ("matrix size [4] := 5", None),
    "3 planes do not match": ("Number of rings := 2\nmatrix size [2] := {1,3,1}", None),
    "segments overlap": (
        "minimum ring difference per segment := {0,0,1}\nmaximum ring difference per segment := {0,0,1}",
        None,
    ),
    "bins do not fit": ("Number of detectors per ring := 4", None),
    "decimal point": ("Distance between rings (cm) := 0,5", None),
    "must be a number": ("matrix size [1] := five", None),
    "does not know the scanner": ("Inner ring diameter (cm) :=", None),
    "above the limit of 2,048": ("matrix size [3] := 999999999999", None),
    "above the limit of 4096": ("number of time frames := 1e9", None),
    "offset is negative": ("data offset in bytes := -4", None),
    "patient position": ("patient rotation := sitting", None),
    "emission": ("PET data type := Transmission", None),
    "not a PET sinogram": ("number of dimensions := 0", None),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_bad_file_gets_one_line_that_names_the_cause(tmp_path, cause):
    with pytest.raises(InputError, match=cause) as raised:
        read_sinogram(files(tmp_path, *FAULTS[cause]))
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_damage_inside_a_zip_is_refused_whatever_its_compression(tmp_path, method):
    with zipfile.ZipFile(path := tmp_path / "scan.zip", "w", method) as archive:
        archive.writestr("scan.s", stored())
        archive.writestr("scan.hs", STIR)
    content = path.read_bytes()
    path.write_bytes(content[:60] + bytes(40) + content[100:])
    with pytest.raises(InputError, match="not a zip that can be read"):
        read_sinogram(path)


def test_bad_zips_are_refused(tmp_path):
    whole = zipped(tmp_path / "scan.zip", {"scan.hs": STIR, "scan.s": stored()}).read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"PK\1\2") - 30] ^= 0xFF
    for content in (b"", whole[:-40], flipped):
        (tmp_path / "bad.zip").write_bytes(content)
        with pytest.raises(InputError, match="not a zip that can be read"):
            read_sinogram(tmp_path / "bad.zip")
    with pytest.raises(InputError, match="no Interfile headers"):
        read_sinogram(zipped(tmp_path / "bad.zip", {"scan.s": stored()}))
    with pytest.raises(InputError, match="several sinograms"):
        read_sinogram(zipped(tmp_path / "bad.zip", {"a.hs": STIR, "b.hs": STIR, "scan.s": stored()}))


@given(
    line=st.integers(0, STIR.count("\n") - 1),
    value=st.sampled_from(["", "0", "-1", "1e29", "nan", "{", "{1,2}", "0.5", "é"]),
)
def test_a_damaged_header_is_read_or_refused_but_never_crashes(tmp_path_factory, line, value):
    change = f"{STIR.splitlines()[line].partition(':=')[0]}:= {value}"
    try:
        assert read_sinogram(files(tmp_path_factory.mktemp("damaged"), change)).counts.sum() == COUNTS.sum()
    except InputError as error:
        assert "scan." in str(error)  # noqa: PT017


def test_size_limits_admit_a_vision_and_are_checked_before_allocating(tmp_path):
    vision = find_scanner("Vision")
    check_size(Layout.of(vision, 19, views=50, tof_mash=8), 1, False, "as the scanner stores it")
    check_size(Layout.of(vision, 19, tof_mash=8), 1, True, "with all its views")
    huge = """Number of rings := 1000\nNumber of detectors per ring := 8000
    matrix size [1] := 2000\nmatrix size [3] := 2000\nmatrix size [2] := {999,1000,999}"""
    tracemalloc.start()
    with pytest.raises(InputError, match="too large"):
        read_sinogram(zipped(tmp_path / "huge.zip", {"scan.hs": STIR + huge, "scan.s": b""}))
    assert tracemalloc.get_traced_memory()[1] < 5e6
    tracemalloc.stop()


def test_rebinning_while_reading_never_holds_the_whole_file(tmp_path):
    layout = Layout.of(replace(SCANNER, rings=32))
    sinogram = Sinogram.of(np.random.default_rng(0).poisson(3, layout.shape), layout)
    write_sinogram(sinogram, tmp_path / "scan.hs")
    tracemalloc.start()
    read = read_sinogram(tmp_path / "scan.hs", rebinned=True)
    assert tracemalloc.get_traced_memory()[1] < sinogram.counts.nbytes / 4
    tracemalloc.stop()
    assert (read.counts == rebin(sinogram).counts).all()
    assert (read.sensitivity.ravel() == read.layout.ring_pairs).all()


@given(
    span=st.integers(1, 15),
    tof_mash=st.sampled_from([0, 1, 3]),
    arc_bin_mm=st.sampled_from([None, 4.5]),
    position=st.sampled_from(["HFS", "FFP", "HFDL"]),
    suffix=st.sampled_from([".hs", ".zip"]),
)
def test_what_is_written_reads_back(tmp_path_factory, span, tof_mash, arc_bin_mm, position, suffix):
    layout = Layout.of(SCANNER, span, views=4, bins=6, arc_bin_mm=arc_bin_mm, tof_mash=tof_mash)
    acquisition = Acquisition(position, (-12.5, 3), ((5, 60),), "F-18", 6586.2, 0.97, frozenset({"decay", "scatter"}))
    acquisition = replace(acquisition, radiopharmaceutical="Sodium fluoride")
    sinogram = Sinogram.of(np.random.default_rng(0).poisson(9, layout.shape), layout, acquisition=acquisition)
    write_sinogram(sinogram, path := tmp_path_factory.mktemp("written") / f"pat 1.2{suffix}")
    read = read_sinogram(path)
    assert (read.layout, read.acquisition) == (layout, acquisition)
    assert (read.counts == sinogram.counts).all()


def test_randoms_of_another_scan_are_refused(tmp_path):
    write_sinogram(scan(cylinder()), tmp_path / "other.hs")
    with pytest.raises(InputError, match="does not match the geometry"):
        read_sinogram(files(tmp_path), randoms=tmp_path / "other.hs")


@pytest.mark.parametrize(
    ("name", "axes"), [("a.npy", (2, 0, 1)), ("a.npy", (0, 1, 2)), ("a.nii.gz", (1, 0, 2)), ("a.nii", (1, 2, 0))]
)
def test_a_bare_array_takes_its_geometry_from_the_scanner(tmp_path, name, axes):
    counts = np.random.default_rng(0).poisson(4, (70, 31, 47)).astype(np.float32)
    if name.endswith("npy"):
        np.save(tmp_path / name, counts.transpose(axes))
    else:
        nibabel.save(nibabel.Nifti1Image(counts.transpose(axes), np.eye(4)), tmp_path / name)
    sinogram = read_sinogram(tmp_path / name, "Discovery ST")
    assert (sinogram.counts[:, :, 0] == counts).all()
    assert sinogram.layout == Layout.of(find_scanner("Discovery ST"), 47, views=70, bins=31)
    with pytest.raises(InputError, match="--scanner"):
        read_sinogram(tmp_path / name)
    with pytest.raises(InputError, match="does not match"):
        read_sinogram(tmp_path / name, "mMR")
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-999])
    with pytest.raises(InputError, match="truncated"):
        read_sinogram(tmp_path / name, "Discovery ST")


def test_an_array_may_take_a_template_header_but_not_ambiguous_axes(tmp_path):
    np.save(tmp_path / "a.npy", COUNTS[:, :, 0].transpose(2, 0, 1))
    assert (read_sinogram(tmp_path / "a.npy", str(files(tmp_path))).counts == COUNTS).all()
    np.save(tmp_path / "a.npy", np.ones((70, 47, 35)))
    with pytest.raises(InputError, match="ambiguous"):
        read_sinogram(tmp_path / "a.npy", "Discovery ST")
