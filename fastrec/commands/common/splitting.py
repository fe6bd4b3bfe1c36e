"""What --test, --validation and --split mean."""

import contextlib
import os

from fastrec.commands.common.loading import Loader
from fastrec.data import splits
from fastrec.data.ratings import Ratings
from fastrec.models.base import Model


def _parsed(text: str) -> float | str:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text


def size_of(flag: str, text: str, split: str | None) -> float | str:
    """A fraction, a number of rows for each user or a date, if it suits the kind of split."""
    splits.checked_kind(flag, size := _parsed(text), split or "random")
    return size


def size_or_ratings(
    loader: Loader, flag: str, text: str | None, split: str | None
) -> float | str | Ratings | None:
    """As `size_of`, or the rows of a file. A file wins over the date that its name spells."""
    if text is None:
        return None
    is_date = splits.is_date(text) and not os.path.exists(text)
    if isinstance(_parsed(text), str) and not is_date:
        return loader.ratings(text)
    return size_of(flag, text, split)


def implied_split(split: str | None, test: object) -> str | None:
    """A test that starts at a date makes every split of the command one by time."""
    return split or ("time" if splits.is_date(test) else None)


def pass_split(model: Model, split: str | None) -> bool:
    """Give a model that holds out rows by itself the kind of split. Says whether it is one."""
    if (has_setting := "split" in model.get_params()) and split:
        model.set_params(split=split)
    return has_setting
