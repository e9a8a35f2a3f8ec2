"""The files that one input consists of."""

from contextlib import suppress
from pathlib import Path

import nrrd

from petac.imaging.files import is_volume_file
from petac.imaging.interfile import Header
from petac.pet.stored import frame_headers


def parts_of(file: Path) -> list[Path]:
    """The file, and those that it names. What is wrong with a header is left for the reader to say."""
    parts = [file]
    with suppress(OSError, nrrd.NRRDError, StopIteration, ValueError):
        if file.suffix.lower() == ".nhdr":
            fields = nrrd.read_header(str(file))
            parts.append(file.parent / Path(fields.get("data file", fields.get("datafile", ""))).name)
        elif not (is_volume_file(file) or file.suffix.lower() == ".zip"):
            header = Header.read(file)
            for frame in frame_headers(header) if "Multi" in header else [header]:
                parts += [Path(str(frame.file)), Path(str(frame.named_file("name of data file")))]
    return [part for part in dict.fromkeys(parts) if part.is_file()]
