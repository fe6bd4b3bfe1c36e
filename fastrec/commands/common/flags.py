"""The flags that several commands share."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import click

from fastrec.commands.common.output import FORMATS
from fastrec.data import splits
from fastrec.data.ids import Side
from fastrec.models.registry import MODELS
from fastrec.settings import Kind

Callback = Callable[..., None]
Decorator = Callable[[Callback], Callback]

_COLUMN, _OPTIONAL_COLUMN = "A name, or a number from 1.", "A name, a number from 1, or none."
# Each keyword of `read_ratings`, with its flag, metavar and help.
FILE_FLAGS = {
    "user": ("--user-column", "COLUMN", _COLUMN),
    "item": ("--item-column", "COLUMN", _COLUMN),
    "rating": ("--rating-column", "COLUMN", _OPTIONAL_COLUMN),
    "weight": ("--weight-column", "COLUMN", "Plays, quantities or hours; or none."),
    "event": ("--event-column", "COLUMN", "The type of each event; or none."),
    "time": ("--time-column", "COLUMN", _OPTIONAL_COLUMN),
    "kind": ("--kind", "ratings|events", "By default the columns and their values tell."),
    "event_weights": ("--event-weights", "TYPE=W,...", "Such as view=1,purchase=5,return=-5."),
    "missing": ("--missing", "NUMBER", "A value that means not rated, such as -1."),
    "date_format": ("--date-format", "FORMAT", "Such as %d/%m/%Y."),
    "encoding": ("--encoding", "NAME", "If not UTF-8, such as cp1252."),
    "separator": ("--separator", "TEXT", "What stands between cells."),
    "sheet": ("--sheet", "NAME", "Of a workbook with several."),
    "header": ("--header/--no-header", None, "Whether the first row names the columns."),
}


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def as_flags(options: Mapping[str, object]) -> Iterator[str]:
    """The command line that gives these options."""
    for name, value in options.items():
        if name in ("header", "drop_zeros", "include_seen"):
            yield flag_of(name if value else f"no_{name}")
        elif value is not None:
            yield FILE_FLAGS[name][0] if name in FILE_FLAGS else flag_of(name)
            yield ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def together(*options: Decorator) -> Decorator:
    """One decorator for several options, which `--help` lists in this order."""

    def decorate(function: Callback) -> Callback:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def file_options(*without: str) -> Decorator:
    """Flags for the keywords of `read_ratings`."""
    options = [
        click.option(flag, name, default=None, metavar=metavar, help=meaning)
        for name, (flag, metavar, meaning) in FILE_FLAGS.items()
        if name not in without
    ]
    return together(*options)


def _setting_option(name: str, kind: Kind, meaning: str) -> Decorator:
    def value(text: str) -> object:  # `--help` shows this function's name as the metavar
        try:
            return kind.parse(text)
        except ValueError:
            raise click.BadParameter(f"it must be {kind.description}, not {text!r}") from None

    if name == "include_seen":
        return click.option("--include-seen/--no-include-seen", default=None, help=meaning)
    return click.option(flag_of(name), type=value, help=meaning)


def setting_options(*only: str) -> Decorator:
    """A flag for each setting of any model, or for `only` these."""
    options = {
        field.name: _setting_option(field.name, **field.metadata)
        for model in reversed(MODELS.values())  # so that the first model's wording wins
        for field in dataclasses.fields(model)
        if field.metadata and (field.name in only or not only)
    }
    options.pop("split", None)  # `split_option` serves both the command and the model
    return together(*options.values())


def feature_options(meaning: str) -> Decorator:
    def of(side: Side) -> Decorator:
        sheet = click.option(f"--{side}-sheet", metavar="NAME", help="If they are in a workbook.")
        return together(click.option(f"--{side}-features", metavar="FILE", help=meaning), sheet)

    return together(*map(of, Side))


def _lengths(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> list[int] | None:
    if not texts:
        return None
    lengths = [click.IntRange(0)(text) for text in ",".join(texts).split(",")]
    if 0 in lengths and len(lengths) > 1:
        raise click.BadParameter("0 means no lists, and cannot stand beside other lengths")
    return lengths


def _threshold(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise click.BadParameter(f"it must be a number, not {value}")
    return value


model_file = click.argument("model_file", metavar="MODEL")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
out_option = click.option("--out", metavar="FILE", type=Path, help="By default, standard output.")
model_option = click.option(
    "--model", "name", metavar="NAME", required=True, help=", ".join(MODELS)
)
data_option = click.option(
    "--data", metavar="FILE|NAME", help="Ratings, or a named set such as ml-1m; by default a demo."
)
split_option = click.option(
    "--split",
    type=click.Choice(splits.KINDS, case_sensitive=False),
    help="Hold out random rows (the default), a share of each user's, the latest, or each "
    "user's last N.",
)
popularity_option = click.option(
    "--popularity", type=float, help="The weight of log(1 + count); by default 1, or 0 for ranking."
)
k_option = click.option(
    "-k",
    "--k",
    metavar="K[,K]",
    multiple=True,
    callback=_lengths,
    help="The length of the lists measured: 10, several such as 5,10, or 0 for none.",
)
relevant_option = click.option(
    "--relevant",
    type=float,
    callback=_threshold,
    help="The least rating, or total weight of events, that counts as a hit.",
)
list_options = together(
    click.option("-n", type=int, default=10, show_default=True, help="The length of a list."),
    out_option,
    click.option(
        "--format", "fmt", type=click.Choice(FORMATS), help="By default by the suffix, else csv."
    ),
)
cluster_options = together(
    click.option("--scheduler", metavar="ADDRESS", help="Of a running Dask cluster."),
    click.option(
        "--workers", type=click.IntRange(1, 1024), help="Start a cluster on this machine."
    ),
)
selection_options = together(
    click.option("--drop-zeros", is_flag=True, default=None, help="A 0 means not rated."),
    click.option("--core", type=int, metavar="K", help="Keep users and items with K ratings."),
    feature_options("Or none, to ignore a set's own."),
)
