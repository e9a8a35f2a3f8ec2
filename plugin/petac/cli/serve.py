"""`petac serve`, `petac demo` and `petac user`."""

import os
import shutil
import socket
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from petac.errors import InputError
from petac.resources import resource

if TYPE_CHECKING:
    from petac.server.site import Site

Studies = Annotated[str, typer.Option(metavar="DIR|URL", help="A folder of cases, or a PACS's DICOMweb address.")]
SiteFolder = Annotated[
    Path | None, typer.Option(help="Where labels, results and models are kept.  [default: STUDIES/petac-site]")
]
Port = Annotated[int, typer.Option(min=1, max=65535)]

_EVERY_ADDRESS = ("0.0.0.0", "::")


def serve(
    studies: Studies,
    site: SiteFolder = None,
    host: Annotated[str, typer.Option(help="Any address but a loopback one needs passwords and TLS.")] = "127.0.0.1",
    port: Port = 8000,
    name: Annotated[list[str] | None, typer.Option(help="Another name that clients call this machine by.")] = None,
    cert: Annotated[Path | None, typer.Option(exists=True, help="TLS certificate.  [default: self-signed]")] = None,
    key: Annotated[Path | None, typer.Option(exists=True, help="The certificate's private key.")] = None,
    cache_gb: Annotated[
        float | None, typer.Option(min=0.001, help="The most that results and downloads may take.  [default: 50]")
    ] = None,
) -> None:
    """Serve your cases to OHIF and 3D Slicer."""
    from petac.server.addresses import is_loopback
    from petac.server.tls import self_signed

    if (cert is None) != (key is None):
        raise InputError("--cert and --key go together")
    _check_port(host, port)
    opened = open_studies(studies, site)
    shown = socket.gethostname() if host in _EVERY_ADDRESS else host
    names = [*(name or []), shown]
    if not is_loopback(host):
        _ensure_login(opened)
        if cert is None:
            cert, key = self_signed(opened, [*names, "localhost", "127.0.0.1"])
            typer.echo(f"The certificate is self-signed. Have the clients trust {cert}")
    # MONAI Label writes its logs into the app's folder, so it gets a copy in the site.
    app = opened.root / "app"
    app.mkdir(exist_ok=True)
    if not (app / "main.py").exists() or not (app / "main.py").stat().st_size:
        shutil.copyfile(resource("apps/petac") / "main.py", app / "main.py")
    command = [sys.executable, "-P", "-m", "petac.server.start", "start_server", f"--app={app}"]
    command += [f"--studies={opened.studies}", f"--host={host}", f"--port={port}"]
    command += ["--conf", "site", str(opened.root), "--conf", "hosts", ",".join(names)]
    command += ["--conf", "cache_gb", str(cache_gb)] if cache_gb else []
    command += [f"--ssl_certfile={cert}", f"--ssl_keyfile={key}"] if cert else []
    address = f"[{names[0]}]" if ":" in names[0] else names[0]
    typer.echo(f"Starting. Open {'https' if cert else 'http'}://{address}:{port} in a browser, or give it to Slicer.")
    os.execv(sys.executable, command)


def demo(port: Port = 8000, site: Annotated[Path | None, typer.Option(help="Where your labels go.")] = None) -> None:
    """Serve the sample cases on this machine."""
    from platformdirs import user_data_path

    serve(str(resource("sample-data")), site or user_data_path("petac") / "demo", port=port)


def user(
    name: str,
    studies: Studies,
    site: SiteFolder = None,
    role: Annotated[
        Literal["viewer", "annotator", "admin"], typer.Option(help="Annotators submit labels; admins also train.")
    ] = "annotator",
    remove: Annotated[bool, typer.Option("--remove", help="Remove the user.")] = False,
) -> None:
    """Add a user of the server, or set their password and role. Once there is a user, everyone has to log in."""
    from petac.server.accounts import Accounts, Role

    opened = open_studies(studies, site)
    accounts = Accounts(opened)
    if remove:
        accounts.remove(name)
    else:
        accounts.add(name, _ask_password(name), Role(role))
    typer.echo(f"Done. It holds for the server whose site folder is {opened.root}")


def open_studies(studies: str, site: Path | None) -> "Site":
    from petac.server.site import is_url, open_site

    try:
        if not is_url(studies) and not Path(studies).is_dir():
            raise InputError(f"{studies} is neither a folder nor an http(s) address")
        return open_site(studies, site)
    except OSError as error:
        raise InputError(f"the site folder cannot be written ({error.strerror}): choose one with --site") from None


def _check_port(host: str, port: int) -> None:
    """Now, and in one line, and not after the server's long start."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise InputError(f"cannot listen on {host}, port {port}: {error.strerror}") from None


def _ensure_login(site: "Site") -> None:
    from petac.server.accounts import Accounts, Role
    from petac.server.logins import Logins

    if not Logins(site).are_required():
        name = typer.prompt("Other machines have to log in. Name of the first user, who will be an admin")
        Accounts(site).add(name, _ask_password(name), Role.ADMIN)


def _ask_password(name: str) -> str:
    return typer.prompt(f"Password for {name}", hide_input=True, confirmation_prompt=True)
