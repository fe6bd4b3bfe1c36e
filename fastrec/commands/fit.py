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

_DEMO_TEST = 0.1


@click.command("fit")
@options.model_option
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
    model = options.new_model(name, settings, reading)
    options.check_output(out, data, test, validation, *options.feature_files(reading))

    with announcing_compilation():
        held_out = options.fraction_or_ratings("--test", test, reading)
        checks = options.fraction_or_ratings("--validation", validation, reading)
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
    if checks is not None and not fitted.report:
        result |= {
            "best_epoch": fitted.best_epoch,
            "validation_error": min(fitted.validation_errors),
        }
    if fitted.report:
        result["report"] = fitted.report
    report(result | errors | {"fit_seconds": round(seconds, 3)}, as_json)
