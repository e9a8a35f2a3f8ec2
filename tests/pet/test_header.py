import pytest

from petac.errors import InputError
from petac.imaging.interfile import Header
from petac.pet.header import read_storage
from petac.pet.layout import Layout
from petac.pet.read import read_sinogram
from petac.pet.scanner import find_scanner

# For each public header: its shape, its arc-corrected bin and its radius, or why it is refused.
PUBLIC = {
    "EX_brain_template": ((64, 90, 1, 15), None, 517),
    "EX_randoms_template": ((256, 192, 1, 1), None, 517),
    "EX_simulation_template": ((64, 192, 1, 15), None, 517),
    "PETMR_TOF_template": ((224, 357, 27, 1981), None, 320.3),
    "PETMR_template": ((224, 357, 1, 1981), None, 320.3),
    "NeuroLF": "not cylindrical",
    "PET_simulation_scatter": ((32, 35, 1, 8), None, 451.5),
    "safir_20": ((90, 90, 1, 8281), 1.1, 68),
    "muppet": "not cylindrical",
    "mMR_scatter": ((32, 35, 1, 8), None, 335),
    "mMR_template_span1.": ((252, 344, 1, 4084), None, 335),
    "mMR_template_span11": ((252, 344, 1, 837), None, 335),
    "smalllong": ((64, 75, 1, 27), 3, 307),
    "mMR_seg2": ((252, 344, 1, 314), None, 335),
    "Utahscat": ((96, 128, 1, 124), 3.1088, 380),
    "scatter_cylinder": ((32, 35, 1, 8), None, 451.5),
    "ROOT": ((252, 501, 5, 16), None, 335),
    "samples_PET_Interfile": ((32, 35, 1, 8), None, 335),
    "samples_PET_TOF": ((224, 357, 27, 1981), None, 320.3),
    "SPECT": "SPECT data",
    "mMR_listmode": "list-mode",
    "mMR_sinogram": "compressed",
    "ECAT_931": ((64, 48, 1, 64), 3.129, 517),
    "LOCAL_small": ((28, 56, 1, 37), 1.65, 64.5),
}


@pytest.mark.shared
def test_every_public_header_is_read_or_refused_by_name(shared):
    paths = list((shared / "data/interfile/headers").iterdir())
    assert len(paths) == len(PUBLIC)
    for part, expected in PUBLIC.items():
        (path,) = (path for path in paths if part in path.name)
        if isinstance(expected, str):
            with pytest.raises(InputError, match=expected):
                read_sinogram(path)
        else:
            layout = read_storage(Header.read(path)).layout
            assert (layout.shape, layout.arc_bin_mm, layout.scanner.radius_mm) == expected


@pytest.mark.shared
def test_the_public_siemens_header_reads_once_uncompressed(shared, tmp_path):
    text = (shared / "data/interfile/headers/stir__samples_mMR_sinogram.s.hdr").read_bytes()
    (tmp_path / "a.hdr").write_bytes(text.replace(b"compression:=on", b"compression:=off"))
    storage = read_storage(Header.read(tmp_path / "a.hdr"))
    assert storage.layout == Layout.of(find_scanner("mMR"), 1, 60)
    assert [block.offset for block in storage.prompts + storage.delayeds] == [24504, 73129037]


@pytest.mark.shared
@pytest.mark.parametrize(
    ("name", "sums"),
    [("data/interfile/stir-smalllong/smalllong.hs", False), ("checks/mumap/input/st-215-lowcount.zip", True)],
)
def test_stirs_own_sums_and_means(shared, name, sums):
    sinogram = read_sinogram(shared / name)
    assert (sinogram.sensitivity == (sinogram.layout.ring_pairs if sums else 1)).all()
