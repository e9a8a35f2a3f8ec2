"""`petac models`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer, echo

from petac.cli.options import check_site
from petac.jobs.tasks import TRAINABLE, trainable

if TYPE_CHECKING:
    from petac.learning.store import ModelStore

models = Typer(help="List, compare and roll back trained models.", no_args_is_help=True, rich_markup_mode=None)

Name = Annotated[str, Argument(help=f"One of {', '.join(TRAINABLE)}.")]
Site = Annotated[Path | None, Option(help="The site folder. Without it, only the packaged models.")]


@models.command("list")
def list_models(site: Site = None) -> None:
    """Every version, and which one serves."""
    store = _store(site)
    rows = []
    for name in TRAINABLE:
        for path, card in store.versions(name).items():
            origin = card.verdict or ("Not judged." if path.stem == card.version else f"Packaged as {path.stem}.")
            rows.append([card.version, "yes" if path == store.path(name) else "", card.created[:10], origin])
    _print_table(["Version", "Serves", "Made", "Origin"], rows)


@models.command()
def compare(
    name: Name,
    versions: Annotated[list[str] | None, Argument(help="By default, all of them.")] = None,
    site: Site = None,
) -> None:
    """The cards of a model's versions, side by side."""
    trainable(name)
    store = _store(site)
    cards = [store.card(name, version) for version in versions] if versions else list(store.versions(name).values())
    fields = ("created", "parent", "data", "commands", "seed", "steps", "cpu_minutes", "gpu_minutes", "verdict")
    rows = [[field, *(getattr(card, field) for card in cards)] for field in fields]
    for figure in dict.fromkeys(figure for card in cards for figure in card.figures):
        rows.append([figure, *(card.figures.get(figure) for card in cards)])
    _print_table(["", *(card.version for card in cards)], rows)


@models.command()
def rollback(name: Name, site: Annotated[Path, Option(help="The site folder.")]) -> None:
    """Undo the latest promotion. A running server follows at once."""
    trainable(name)
    echo(f"{_store(site).roll_back(name).version} serves again.")


def _store(site: Path | None) -> "ModelStore":
    from petac.learning.store import ModelStore

    return ModelStore(check_site(site))


def _print_table(headings: list[str], rows: list[list[Any]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(_text, row))
    Console(markup=False, emoji=False, highlight=False).print(table)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    return f"{value:.4g}" if isinstance(value, float) else "" if value is None else str(value)
