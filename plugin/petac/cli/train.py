"""`petac train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option, echo

from petac.errors import InputError
from petac.jobs.tasks import TRAINABLE, trainable


def train(
    context: Context,
    name: Annotated[str, Argument(help=f"One of {', '.join(TRAINABLE)}.")],
    out: Annotated[Path | None, Option(file_okay=False, help="Folder for the weights, card and checkpoint.")] = None,
    anatomy: Annotated[Path | None, Option(help="Real anatomy to simulate from, in place of phantoms.")] = None,
    cache: Annotated[Path | None, Option(file_okay=False, help="Folder of scans; OUT/cache by default.")] = None,
    examples: Annotated[int, Option(min=1, help="Grow the cache to this many scans.")] = 200,
    held_out: Annotated[int, Option(min=0, help="Scans of other patients, to measure the error on.")] = 8,
    preset: Annotated[str, Option(help="The architecture and its recipe.")] = "default",
    steps: Annotated[int | None, Option(min=1, help="The budget, in steps.")] = None,
    minutes: Annotated[float | None, Option(min=0.001, help="The budget, in CPU or GPU minutes.")] = None,
    batch_size: Annotated[int | None, Option(min=1)] = None,
    batches_per_step: Annotated[int, Option(min=1, help="Batches whose gradients each process adds up.")] = 1,
    learning_rate: Annotated[float | None, Option(min=0)] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    start_from: Annotated[str | None, Option("--from", help="A .safetensors file or a packaged model.")] = None,
    site: Annotated[Path | None, Option(help="Learn from this site's cases, as a viewer's Train does.")] = None,
    workers: Annotated[int, Option(min=1, help="Processes that simulate, on a CPU core each.")] = 1,
    simulate_only: Annotated[bool, Option("--simulate-only", help="Fill the cache and stop.")] = False,
) -> None:
    """Train a network on simulated scans, or on a site's cases. Run the same command again to resume."""
    trainable(name)
    if steps and minutes:
        raise InputError("Give the budget in steps or in minutes, not both.")
    if site is not None:
        others = context.params.keys() - {"name", "site", "steps", "minutes", "seed"}
        if any(source and source.name == "COMMANDLINE" for source in map(context.get_parameter_source, others)):
            raise InputError("--site takes only --steps, --minutes and --seed.")
        _train_at_site(name, site, steps, minutes, seed)
        return
    cache = cache or (out / "cache" if out else None)
    if cache is None or (out is None and not simulate_only):
        raise InputError("Give a folder for the result with --out.")

    from rich.progress import Progress

    from petac.jobs import train as job

    training = job.Training(
        name=name,
        cache=cache,
        anatomy=anatomy,
        examples=examples,
        held_out=held_out,
        preset=preset,
        steps=steps,
        minutes=minutes,
        batch_size=batch_size,
        batches_per_step=batches_per_step,
        learning_rate=learning_rate,
        seed=seed,
        start_from=start_from,
        workers=workers,
    )
    with Progress(transient=True, refresh_per_second=1) as bars:
        bar, printed = bars.add_task("Starting", total=None), set()

        def simulated(done: int, total: int) -> None:
            bars.update(bar, description="Simulating", completed=done, total=total)

        def trained(progress: job.Progress) -> None:
            bars.update(bar, description=f"Step {progress.step}", completed=progress.fraction, total=1)
            for point in progress.errors:
                if point["step"] not in printed and point["loss"] is not None:
                    printed.add(point["step"])
                    error = "" if point["error"] is None else f", held-out error {point['error']:.4g}"
                    print(f"Step {point['step']}: loss {point['loss']:.4g}{error}", flush=True)

        if simulate_only or out is None:
            job.fill_cache(training, simulated)
        elif card := job.train(training, out, simulated, trained):
            echo(f"{card.version} is in {out}, after {card.steps} steps.")


def _train_at_site(name: str, site: Path, steps: int | None, minutes: float | None, seed: int) -> None:
    from petac.jobs.site_training import DEFAULT_MINUTES, train_at_site
    from petac.server.datastore import open_datastore

    cases = open_datastore(site).site_cases("ct" if trainable(name).simulator == "ct" else "sinogram")
    echo(train_at_site(name, site, cases, minutes=minutes or DEFAULT_MINUTES, steps=steps, seed=seed).reason)
