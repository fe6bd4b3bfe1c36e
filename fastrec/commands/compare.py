"""`fastrec compare`"""

import json
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np

from fastrec.commands.common import flags
from fastrec.commands.common.cluster import connected
from fastrec.commands.common.loading import split_options
from fastrec.commands.common.output import check_output, write_table
from fastrec.commands.common.splitting import implied_split, pass_split, size_of
from fastrec.commands.common.terminal import announcing_compilation, note, spelled_basis
from fastrec.data.ratings import Ratings
from fastrec.evaluation.compare import Row, Split, make_splits, measures_among, run_all, summarise
from fastrec.models.base import Model
from fastrec.models.ensemble.base import Ensemble
from fastrec.models.item_item.ease import suits_ease
from fastrec.models.registry import MODELS, create
from fastrec.serving.predictor import Columns
from fastrec.settings import Settings


def _models(names: tuple[str, ...], settings: Settings) -> dict[str, Model]:
    """The named models, each with those of `settings` that it has."""
    models = [create(name.strip()) for name in ",".join(names).split(",")]
    for name in settings.keys() - {name for model in models for name in model.get_params()}:
        raise click.UsageError(f"none of these models has the setting {flags.flag_of(name)}")
    for model in models:
        model.set_params(**{name: settings[name] for name in settings.keys() & model.get_params()})
        model.set_params(**{} if model.takes_gpu else {"device": "cpu"})
        model.check_can_fit()
    return {model.name: model for model in models}


def _suitable(data: Ratings, settings: Settings) -> tuple[str, ...]:
    """Every model but the blends that can be fitted on this data for this objective."""
    ranks = settings.get("objective", "ranking" if data.implicit else "rating") == "ranking"
    # A model's `objective` is "ranking" if it can only rank, and is absent if it cannot.
    other_objective = "rating" if ranks else "ranking"
    return tuple(
        name
        for name, model in MODELS.items()
        if not issubclass(model, Ensemble)
        and getattr(model, "objective", "rating") != other_objective
        and name != "popular"  # the table has its figures already, as the row "popularity"
        and (name != "ease" or suits_ease(*data.shape))
    )


def _announced(splits: Iterator[Split]) -> Iterator[Split]:
    for number, (train, test) in enumerate(splits, 1):
        note(f"split {number}: training on {len(train):,} and testing on {len(test):,}")
        yield train, test


def _cell(row: Row, measure: str) -> str:
    digits = 3 if measure == "fit_seconds" else 4
    figures = row[measure], row[f"{measure}_std"]
    return " +/- ".join(f"{each:.{digits}f}" for each in figures if each is not None) or "-"


def _print_table(summary: dict[str, Row]) -> None:
    measures = measures_among(next(iter(summary.values())))
    lines = [["model", *measures]]
    lines += [[label, *(_cell(row, each) for each in measures)] for label, row in summary.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("   ".join(map(str.ljust, line, widths)).rstrip())


def _note_basis(summary: dict[str, Row]) -> None:
    """One line, or one for each group of models whose lists were measured on other rows."""
    groups: dict[str, list[str]] = {}
    for label, row in summary.items():
        if row.get("users") is not None:
            groups.setdefault(spelled_basis(row), []).append(label)
    for basis, labels in groups.items():
        whose = f" of {', '.join(labels)}" if len(groups) > 1 else ""
        note(f"in a mean split, the list measures{whose} rest on {basis}")


def _columns(summary: dict[str, Row]) -> Columns:
    rows = list(summary.values())
    figures = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
    return {"model": np.array(list(summary), object), **figures}


@click.command("compare")
@click.option(
    "--models", "--model", "names", metavar="A,B", multiple=True, help="By default, all but blends."
)
@flags.data_option
@click.option("--folds", type=int, default=5, show_default=True, help="The number of splits.")
@click.option(
    "--test",
    metavar="SIZE",
    help="Hold-outs, not k-fold: a fraction, a date, or N for --split last.",
)
@flags.split_option
@flags.cluster_options
@flags.k_option
@flags.relevant_option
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
    test: str | None,
    split: str | None,
    k: list[int] | None,
    relevant: float | None,
    as_json: bool,
    scheduler: str | None,
    workers: int | None,
    as_csv: bool,
    out: Path | None,
    **others: object,
) -> None:
    """Prints each measure's mean and standard deviation. A setting goes to each model with it."""
    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    loader, settings = split_options(others)
    if names:
        chosen = _models(names, settings)  # refuses a mistake before the data is read
        loader.serve(*(model.get_params() for model in chosen.values()))
    elif "objective" in settings:
        loader.serve(settings)
    size = None if test is None else size_of("--test", test, split)
    split = implied_split(split, size)
    check_output(out, data, *loader.feature_files)
    with announcing_compilation(), connected(scheduler, workers) as client:
        ratings = loader.data(data)
        models = _models(names or _suitable(ratings, settings), settings)
        for model in models.values():
            pass_split(model, split or "random")
        splits = make_splits(ratings, folds, size, split or "random", settings.get("seed", 0))
        runs = run_all(models, _announced(splits), k, relevant, client)
    summary = summarise(runs)
    _note_basis(summary)

    if out:
        write_table([_columns(summary)], out)
    if as_csv:
        write_table([_columns(summary)], None)
    elif as_json:
        rows = [{"model": name, **summary[name], "splits": runs.get(name, [])} for name in summary]
        click.echo(json.dumps({"models": rows}))
    else:
        _print_table(summary)
