"""`petac import`."""

from pathlib import Path
from typing import Annotated

import typer

from petac.cli.serve import SiteFolder, Studies, open_studies
from petac.errors import InputError


def import_cases(
    inputs: Annotated[list[Path], typer.Argument(metavar="CT|SINOGRAM...", show_default=False)],
    studies: Studies,
    site: SiteFolder = None,
    case_id: Annotated[str | None, typer.Option("--id", help="The case's name.  [default: the file's]")] = None,
    series: Annotated[str | None, typer.Option(help="The DICOM series, by number, UID or description.")] = None,
    label: Annotated[Path | None, typer.Option(help="A mask to submit: 1 metal, or 1 soft tissue and 2 bone.")] = None,
    paired_ct: Annotated[str | None, typer.Option(help="The id of the CT case that goes with a sinogram.")] = None,
    patient: Annotated[str | None, typer.Option(help="Keeps one patient's cases together in training.")] = None,
) -> None:
    """Copy CTs and sinograms into a site, as an upload does. The server may be running."""
    import getpass

    from petac.imaging.files import name_of
    from petac.server.datastore import Datastore
    from petac.server.label_file import read_label

    if len(inputs) > 1 and (case_id or label or paired_ct):
        raise InputError("--id, --label and --paired-ct are for one input at a time")
    datastore, failed = Datastore(open_studies(studies, site)), False
    paired = datastore.case(paired_ct) if paired_ct else None
    for path in inputs:
        try:
            case = datastore.add(case_id or name_of(path), path, series)
            typer.echo(f"{case.id}: imported")
            datastore.set_details(case, patient, paired)
            if label:
                datastore.labels.save(case, read_label(label, datastore.image(case), case.kind), getpass.getuser())
        except (InputError, OSError) as error:
            typer.echo(f"petac: {path}: {error}", err=True)
            failed = True
    if failed:
        raise typer.Exit(2)
