"""The `petac` command. Each subcommand imports its libraries only when it runs, so that help is instant."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import typer
from typer.core import TyperGroup

from petac.errors import InputError, ModelError


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (InputError, ModelError) as error:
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
evaluate = typer.Typer(help="Score a model on simulated scans.", no_args_is_help=True, rich_markup_mode=None)


def _add(group: typer.Typer, name: str, module: str, function: str | None = None) -> None:
    if find_spec(f"petac.cli.{module}") is None:
        return
    command = getattr(import_module(f"petac.cli.{module}"), function or module, None)
    if command is None:
        return
    if isinstance(command, typer.Typer):
        group.add_typer(command, name=name)
    else:
        group.command(name)(command)


for _name in ("mar", "mumap", "recon", "impact"):
    _add(app, _name, _name)
for _name in ("demo", "serve", "user"):
    _add(app, _name, "serve", _name)
_add(app, "import", "import_cases")
for _name in ("simulate", "train", "models"):
    _add(app, _name, _name)
for _name in ("mar", "mumap"):
    _add(evaluate, _name, f"evaluate_{_name}")
app.add_typer(evaluate, name="evaluate")
