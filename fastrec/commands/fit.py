"""`fastrec fit`"""

import sys
import time
from pathlib import Path
from typing import Any

import click

from fastrec.commands import options
from fastrec.commands.terminal import announcing_compilation, note, report
from fastrec.data.ratings import Ratings
from fastrec.evaluation import evaluate
from fastrec.models.registry import MODELS, create
from fastrec.settings import FRACTION

_DEMO_TEST = 0.1


def _fraction_or_ratings(flag: str, text: str | None, reading: dict[str, Any]) -> Any:
    if text is None:
        return None
    try:
        fraction = float(text)
    except ValueError:
        return options.read_ratings(text, reading)
    FRACTION.check(flag, fraction)
    return fraction


@click.command("fit")
@click.option("--model", "name", metavar="NAME", required=True, help=", ".join(MODELS))
@options.data_option
@click.option("--test", metavar="FILE|FRACTION", help="Ratings to measure the error on.")
@options.split_option
@click.option("--validation", metavar="FILE|FRACTION", help="Ratings that pick the best epoch.")
@click.option("--out", metavar="MODEL", type=Path, help="Where to save the model.")
@options.k_option
@options.json_option
@options.selection_options
@options.setting_options()
@options.file_options()
def command(
    name: str,
    data: str | None,
    test: str | None,
    split: str,
    validation: str | None,
    out: Path | None,
    k: int | None,
    as_json: bool,
    **others: Any,
) -> None:
    """Trains on every row unless --test or --validation holds out a fraction."""
    reading, settings = options.split_options(others)
    model = create(name, **settings)
    if options.feature_files(reading):
        model.require_features()
    options.check_output(out, data, test, validation, *options.feature_files(reading))
    model.check_device()

    with announcing_compilation():
        held_out = _fraction_or_ratings("--test", test, reading)
        checks = _fraction_or_ratings("--validation", validation, reading)
        train = options.read_data(data, reading)
        if data is None and test is None:
            held_out = _DEMO_TEST
        if isinstance(held_out, float):
            train, held_out = train.split(held_out, model.seed, by=split)
            note(f"holding out {len(held_out):,} for the test")
        elif split != "random":
            raise click.UsageError("--split needs --test with a fraction")

        start = time.perf_counter()
        model.fit(train, validation=checks, progress=sys.stderr.isatty())
        seconds = time.perf_counter() - start
        if out:
            model.save(out)
            note(f"saved {out}")
        errors = evaluate(model, held_out, k=k) if isinstance(held_out, Ratings) else {}

    fitted = model.fitted
    result = {
        "model": model.name,
        "settings": fitted.settings,
        "train_rows": len(train),
    }
    if checks is not None:
        result |= {
            "best_epoch": fitted.best_epoch,
            "validation_error": min(fitted.validation_errors),
        }
    report(result | errors | {"fit_seconds": round(seconds, 3)}, as_json)
