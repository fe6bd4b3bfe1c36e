"""Loads the data and the models that the flags name."""

from pathlib import Path
from typing import Literal

import click

from fastrec.cluster.reading import on_cluster, read_on_cluster
from fastrec.commands.common.flags import FILE_FLAGS
from fastrec.commands.common.terminal import note
from fastrec.data.features import Features
from fastrec.data.ids import Side
from fastrec.data.inputs import Client
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.datasets import named
from fastrec.datasets.loading import load_dataset
from fastrec.datasets.synthetic import synthetic_ratings
from fastrec.io.convert import counts_as_ratings
from fastrec.io.features import as_features
from fastrec.io.roles import Heading
from fastrec.models.base import Model
from fastrec.models.registry import load
from fastrec.settings import Settings
from fastrec.storage.fitted import Fitted

_WIDEST = 40  # characters of an example cell
_FEATURES = ("user_features", "item_features")
_FOR_EVENTS = ("kind", "weight", "event", "event_weights")
_DATA_OPTIONS = (*FILE_FLAGS, *_FEATURES, "user_sheet", "item_sheet", "drop_zeros", "core")


def note_heading(heading: Heading) -> None:
    """Show each role's column above a cell of it, so that a wrong one is seen at once."""
    columns, ignored, example = heading
    cells = ([role, name, example.get(role, "")[:_WIDEST]] for role, name in columns.items())
    table = [["role", "column", "example"], *cells]
    for row in zip(*table, strict=True):
        padded = (cell.ljust(max(map(len, each))) for cell, each in zip(row, table, strict=True))
        note(f"  {'  '.join(padded)}".rstrip())
    if ignored:
        note(f"  ignored  {', '.join(ignored)}")


def _note_read(data: RatingSet, shows_columns: bool = True) -> None:
    note(f"read {data}")
    if shows_columns and data.columns and not data.name:
        note_heading(Heading(dict(data.columns), data.ignored, dict(data.example)))


class Loader:
    """Reads ratings and features as the flags in `options` say."""

    def __init__(self, options: Settings) -> None:
        self.options = options
        self._counts_are_ratings = False

    def serve(self, *settings: Settings) -> None:
        """Read counts as ratings if a model with one of these `settings` only predicts ratings."""
        objectives = (each.get("objective", "rating") for each in settings)
        self._counts_are_ratings = "rating" in objectives and not self.only(*_FOR_EVENTS)

    def serve_fitted(self, fitted: Fitted) -> None:
        """Read further rows as the model's own were, however few or small their counts are."""
        self.serve(fitted.settings)
        if fitted.data.scale.of_events:
            self.options.setdefault("kind", "events")

    def only(self, *names: str) -> Settings:
        """Those of these options that were given."""
        return {name: self.options[name] for name in names if name in self.options}

    @property
    def feature_files(self) -> list[str]:
        return [path for path in self.only(*_FEATURES).values() if path != "none"]

    def has_features(self, side: Side) -> bool:
        return bool(self.options.get(f"{side}_features", "none") != "none")

    def _read(self, source: str) -> Ratings:
        ratings = load_dataset(source, **self.only(*FILE_FLAGS))
        ratings = counts_as_ratings(ratings) if self._counts_are_ratings else ratings
        return ratings.without_zeros() if self.options.get("drop_zeros") else ratings

    def ratings(self, source: str) -> Ratings:
        _note_read(ratings := self._read(source))
        return ratings

    def features(
        self, side: Side, like: Features | None = None
    ) -> Features | Literal[False] | None:
        """None without the flag and False for "none", as `with_features` takes them."""
        path, sheet = self.options.get(f"{side}_features"), self.options.get(f"{side}_sheet")
        if path is None or path == "none":
            return None if path is None else False
        return as_features(
            path, str(side), like, sheet=sheet, **self.only("encoding", "separator", "header")
        )

    def data(self, source: str | None) -> Ratings:
        """What --data names, reduced to its k-core and with its features."""
        if source is None:
            note("no --data was given: using the synthetic demo set")
        ratings = synthetic_ratings() if source is None else self._read(source)
        if "core" in self.options:
            ratings = ratings.core(self.options["core"])
        _note_read(ratings, shows_columns=source is not None)
        return ratings.with_features(*map(self.features, Side))

    def data_on_cluster(self, source: str | None, client: Client) -> RatingSet:
        """The workers read a folder or a file. A named set and the demo are sent to them."""
        path = Path(source or "").expanduser()
        if not (source and path.exists()) or named.is_one_source(path):
            return on_cluster(client, self.data(source))
        if "core" in self.options:
            raise click.UsageError("--core cannot be used on a cluster; filter the files first")
        options = self.only(*FILE_FLAGS, "drop_zeros")
        ratings = read_on_cluster(client, path, self._counts_are_ratings, **options)
        _note_read(ratings)
        return ratings.with_features(*map(self.features, Side))


def split_options(options: Settings) -> tuple[Loader, Settings]:
    """A loader for the data flags that the user gave, and the rest, which are model settings."""
    given = {name: value for name, value in options.items() if value is not None}
    return Loader({name: given.pop(name) for name in _DATA_OPTIONS if name in given}), given


def open_model(path: str, **settings: object) -> Model:
    """A saved model, to run on this machine's cores and not on those that it was fitted on."""
    given = {name: value for name, value in settings.items() if value is not None}
    model = load(path).set_params(**{"threads": None} | given)
    model.check_can_fit()
    return model
