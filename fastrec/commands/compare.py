"""`fastrec compare`"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from fastrec.commands.common import flags
from fastrec.commands.common.cluster import cluster_options, connected
from fastrec.commands.common.output import write_table
from fastrec.commands.common.terminal import announcing_compilation, note
from fastrec.data.ratings import Ratings
from fastrec.evaluation.compare import MEASURES, Split, make_splits, run_all, summarise
from fastrec.models.base import Model
from fastrec.models.ensemble.blend import Blend
from fastrec.models.item_item.ease import MOST_ITEMS
from fastrec.models.registry import MODELS, create


def _models(names: tuple[str, ...], settings: dict[str, Any]) -> dict[str, Model]:
    """Each takes those of the settings that it has."""
    models = [create(name.strip()) for name in ",".join(names).split(",")]
    for name in settings.keys() - {name for model in models for name in model.get_params()}:
        raise click.UsageError(f"none of these models has the setting {flags.flag_of(name)}")
    for model in models:
        model.set_params(**{name: settings[name] for name in settings.keys() & model.get_params()})
        model.check_can_fit()
    return {model.name: model for model in models}


def _suitable(data: Ratings, settings: dict[str, Any]) -> tuple[str, ...]:
    """Every single model that can take this data for this objective."""
    ranks = settings.get("objective", "ranking" if data.implicit else "rating") == "ranking"
    singles = {name: model() for name, model in MODELS.items() if not issubclass(model, Blend)}
    # A model's `objective` is "ranking" if it can only rank, and is absent if it cannot.
    unfit = "rating" if ranks else "ranking"
    fitting = [
        name for name, model in singles.items() if getattr(model, "objective", "rating") != unfit
    ]
    return tuple(name for name in fitting if name != "ease" or len(data.items) <= MOST_ITEMS)


def _announced(splits: Iterator[Split]) -> Iterator[Split]:
    for number, (train, test) in enumerate(splits, 1):
        note(f"split {number}: training on {len(train):,} and testing on {len(test):,}")
        yield train, test


def _print_table(rows: list[dict[str, Any]]) -> None:
    def cell(row: dict[str, Any], measure: str) -> str:
        if row[measure] is None:
            return "-"
        digits = 3 if measure == "fit_seconds" else 4
        figures = row[measure], row[f"{measure}_std"]
        return " +/- ".join(f"{figure:.{digits}f}" for figure in figures if figure is not None)

    measures = [name for name in MEASURES if name in rows[0]]
    lines = [
        ["model", *measures],
        *([row["model"], *(cell(row, each) for each in measures)] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("   ".join(map(str.ljust, line, widths)).rstrip())


@click.command("compare")
@click.option(
    "--models", "--model", "names", metavar="A,B", multiple=True, help="By default, all but blends."
)
@flags.data_option
@click.option("--folds", type=int, default=5, show_default=True, help="The number of splits.")
@click.option("--test", type=float, metavar="FRACTION", help="Repeated hold-outs, not k-fold.")
@flags.split_option
@cluster_options
@flags.k_option
@flags.json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--out", metavar="FILE", type=Path, help="Write CSV to a file too.")
@flags.selection_options
@flags.setting_options()
@flags.file_options()
def command(
    names: tuple[str, ...],
    data: str | None,
    folds: int,
    test: float | None,
    split: str,
    k: int | None,
    as_json: bool,
    scheduler: str | None,
    workers: int | None,
    as_csv: bool,
    out: Path | None,
    **others: Any,
) -> None:
    """Prints each measure's mean and standard deviation. A setting goes to each model with it."""
    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    reading, settings = flags.split_options(others)
    if names:
        _models(names, settings)  # refuses a mistake before the data is read
    flags.check_output(out, data, *flags.feature_files(reading))
    with announcing_compilation(), connected(scheduler, workers) as client:
        ratings = flags.read_data(data, reading)
        models = _models(names or _suitable(ratings, settings), settings)
        splits = make_splits(ratings, folds, test, split, settings.get("seed", 0))
        runs = run_all(models, _announced(splits), k, client)
    rows = summarise(runs)

    columns = {
        name: np.array([row[name] for row in rows], object if name == "model" else float)
        for name in rows[0]
    }
    if out:
        write_table([columns], out)
    if as_csv:
        write_table([columns], None)
    elif as_json:
        detailed = [row | {"splits": runs.get(row["model"], [])} for row in rows]
        click.echo(json.dumps({"models": detailed}))
    else:
        _print_table(rows)
