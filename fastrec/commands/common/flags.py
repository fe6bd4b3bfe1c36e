"""Options that several commands share."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from fastrec.cluster.reading import on_cluster, read_on_cluster
from fastrec.commands.common.output import FORMATS
from fastrec.commands.common.terminal import note
from fastrec.data.features import Features
from fastrec.data.ids import Side
from fastrec.data.ratings import SPLIT_KINDS, Ratings, RatingSet
from fastrec.datasets import named
from fastrec.datasets.loading import load_dataset
from fastrec.datasets.synthetic import synthetic_ratings
from fastrec.io.features import as_features
from fastrec.models.base import Model
from fastrec.models.registry import MODELS, create, load
from fastrec.settings import FRACTION, Kind

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_COLUMN = {"metavar": "COLUMN", "help": "A name, or a number from 1."}
_OPTIONAL_COLUMN = {"metavar": "COLUMN", "help": "A name, a number from 1, or none."}
_FILE_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "user": ("--user-column", _COLUMN),
    "item": ("--item-column", _COLUMN),
    "rating": ("--rating-column", _OPTIONAL_COLUMN),
    "time": ("--time-column", _OPTIONAL_COLUMN),
    "date_format": ("--date-format", {"metavar": "FORMAT", "help": "Such as %d/%m/%Y."}),
    "encoding": ("--encoding", {"metavar": "NAME", "help": "If not UTF-8, such as cp1252."}),
    "separator": ("--separator", {"metavar": "TEXT", "help": "What stands between cells."}),
    "sheet": ("--sheet", {"metavar": "NAME", "help": "Of a workbook with several."}),
    "header": ("--header/--no-header", {"help": "Whether the first row names the columns."}),
}
_FEATURE_OPTIONS = ("user_features", "item_features")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
model_file = click.argument("model_file", metavar="MODEL")
model_option = click.option(
    "--model", "name", metavar="NAME", required=True, help=", ".join(MODELS)
)
data_option = click.option(
    "--data", metavar="FILE|NAME", help="Ratings, or a named set such as ml-1m; by default a demo."
)
split_option = click.option(
    "--split",
    type=click.Choice(SPLIT_KINDS, case_sensitive=False),
    default="random",
    help="Hold out random rows, a share of each user's, or the latest.",
)


def together(options: Iterable[Decorator]) -> Decorator:
    backwards = list(options)[::-1]  # now, since it may serve several commands

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for option in backwards:
            function = option(function)
        return function

    return decorate


def file_options(*without: str) -> Decorator:
    """Flags for the keywords of `read_ratings`."""
    return together(
        click.option(flag, name, default=None, **details)
        for name, (flag, details) in _FILE_OPTIONS.items()
        if name not in without
    )


def split_options(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options for reading data, and the model settings, that the user gave."""
    given = {name: value for name, value in options.items() if value is not None}
    reading = {
        name: given.pop(name)
        for name in (
            *_FILE_OPTIONS,
            *_FEATURE_OPTIONS,
            "user_sheet",
            "item_sheet",
            "drop_zeros",
            "core",
        )
        if name in given
    }
    return reading, given


def flag_of(setting: str) -> str:
    return "--" + setting.replace("_", "-")


def as_flags(options: dict[str, Any]) -> Iterator[str]:
    """The command line that gives these options."""
    for name, value in options.items():
        if name in ("header", "drop_zeros"):
            yield flag_of(name if value else f"no_{name}")
        elif value is not None:
            yield _FILE_OPTIONS[name][0] if name in _FILE_OPTIONS else flag_of(name)
            yield ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


class _Setting(click.ParamType):  # type: ignore[type-arg, unused-ignore]  # generic from 8.4
    name = "value"

    def __init__(self, kind: Kind) -> None:
        self._kind = kind

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._kind.parse(value)
        except ValueError:
            self.fail(f"it must be {self._kind.description}, not {value!r}", param, ctx)


def setting_options(*only: str) -> Decorator:
    """A flag for each setting of any model."""
    fields = {
        field.name: field.metadata
        for model in reversed(MODELS.values())  # so that the first model's wording holds
        for field in dataclasses.fields(model)
        if field.metadata and (field.name in only or not only)
    }
    return together(
        click.option(flag_of(name), type=_Setting(details["kind"]), help=details["meaning"])
        for name, details in fields.items()
    )


def feature_options(meaning: str) -> Decorator:
    return together(
        option
        for role in Side
        for option in (
            click.option(f"--{role}-features", metavar="FILE", help=meaning),
            click.option(f"--{role}-sheet", metavar="NAME", help="If they are in a workbook."),
        )
    )


selection_options = together(
    [
        click.option("--drop-zeros", is_flag=True, default=None, help="A 0 means not rated."),
        click.option("--core", type=int, metavar="K", help="Keep users and items with K ratings."),
        feature_options("Or none, to ignore a set's own."),
    ]
)


list_options = together(
    [
        click.option("-n", type=int, default=10, show_default=True, help="The length of a list."),
        click.option("--out", metavar="FILE", type=Path, help="By default, standard output."),
        click.option(
            "--format",
            "form",
            type=click.Choice(FORMATS),
            help="By default by the suffix, else csv.",
        ),
    ]
)
popularity_option = click.option(
    "--popularity", type=float, help="The weight of log(1 + count); by default 1, or 0 for ranking."
)
k_option = click.option(
    "-k", "--k", type=click.IntRange(0), help="The length of the lists measured: 10, or 0 for none."
)


def _only(reading: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: reading[name] for name in names if name in reading}


def for_files(reading: dict[str, Any]) -> dict[str, Any]:
    return _only(reading, _FILE_OPTIONS)


def read_ratings(source: str, reading: dict[str, Any]) -> Ratings:
    ratings = load_dataset(source, **for_files(reading))
    return ratings.without_zeros() if reading.get("drop_zeros") else ratings


def fraction_or_ratings(flag: str, text: str | None, reading: dict[str, Any]) -> Any:
    if text is None:
        return None
    try:
        fraction = float(text)
    except ValueError:
        return read_ratings(text, reading)
    FRACTION.check(flag, fraction)
    return fraction


def read_features(role: Side, reading: dict[str, Any], like: Features | None = None) -> Any:
    """As `Ratings.with_features` takes them."""
    if (path := reading.get(f"{role}_features")) in (None, "none"):
        return path and False
    return as_features(
        path, str(role), like, sheet=reading.get(f"{role}_sheet"), **_only(reading, ["encoding"])
    )


def read_data(source: str | None, reading: dict[str, Any]) -> Ratings:
    if source is None:
        note("no --data was given: using the synthetic demo set")
    ratings = synthetic_ratings() if source is None else read_ratings(source, reading)
    if "core" in reading:
        ratings = ratings.core(reading["core"])
    note(f"read {ratings}")
    return ratings.with_features(*(read_features(role, reading) for role in Side))


def read_spread_data(source: str | None, reading: dict[str, Any], client: Any) -> RatingSet:
    """The workers read a folder or a file. A named set and the demo are sent to them."""
    path = Path(source or "").expanduser()
    if not (source and path.exists()) or named.is_one_source(path):
        return on_cluster(client, read_data(source, reading))
    if "core" in reading:
        raise click.UsageError("--core cannot be used on a cluster; filter the files first")
    ratings = read_on_cluster(client, path, **_only(reading, [*_FILE_OPTIONS, "drop_zeros"]))
    note(f"read {ratings}")
    return ratings.with_features(*(read_features(role, reading) for role in Side))


def feature_files(reading: dict[str, Any]) -> list[str]:
    return [path for path in _only(reading, _FEATURE_OPTIONS).values() if path != "none"]


def new_model(name: str, settings: dict[str, Any], reading: dict[str, Any]) -> Model:
    """Refuses what it cannot do before any data is read."""
    model = create(name, **settings)
    model.check_can_fit(features=bool(feature_files(reading)))
    return model


def open_model(path: str, settings: dict[str, Any]) -> Model:
    """A saved model, to run on this machine's cores and not on those that it was fitted on."""
    model = load(path).set_params(**{"threads": None} | settings)
    model.check_can_fit()
    return model


def check_output(path: Path | None, *inputs: str | None) -> None:
    """Refuse a hopeless or harmful --out before any work is done."""
    if path is None:
        return
    if path.is_dir():
        problem = "is a folder; name a file"
    elif path.exists() and any(
        each and os.path.exists(each) and path.samefile(each) for each in inputs
    ):
        problem = "is also an input, which would be lost; name another file"
    elif not path.resolve().parent.is_dir() and not path.exists():
        problem = "is in a folder that does not exist"
    elif not os.access(path if path.exists() else path.resolve().parent, os.W_OK):
        problem = "cannot be written; check its permissions"
    else:
        return
    raise click.UsageError(f"--out {path} {problem}")
