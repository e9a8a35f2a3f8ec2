"""The `petac` command. Each subcommand imports its libraries only when it runs, so that help is instant."""

import os
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from petac.cli.evaluate import evaluate
from petac.cli.impact import impact
from petac.cli.import_cases import import_cases
from petac.cli.mar import mar
from petac.cli.models import models
from petac.cli.mumap import mumap
from petac.cli.recon import recon
from petac.cli.serve import demo, serve, user
from petac.cli.simulate import simulate
from petac.cli.train import train
from petac.errors import InputError, ModelError
from petac.server.errors import SourceError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # as into `head`, which Typer ends quietly
        except (InputError, ModelError, SourceError, OSError) as error:
            typer.echo(f"petac: {error}", err=True)
            raise typer.Exit(2) from None


app = typer.Typer(
    cls=_Commands,
    help="PET attenuation maps from a CT with metal, or from the sinogram alone. For research, not for diagnosis.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _options(
    device: Annotated[str | None, typer.Option(help="cpu, cuda or cuda:N.  [default: a GPU if any]")] = None,
) -> None:
    if device:
        os.environ["PETAC_DEVICE"] = device  # so that the server's jobs inherit it


for command in (mar, mumap, recon, impact, demo, serve, user, simulate, train):
    app.command()(command)
app.command("import")(import_cases)
app.add_typer(models, name="models")
app.add_typer(evaluate, name="evaluate")
