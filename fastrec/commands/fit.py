"""`fastrec fit`"""

import sys
import time
from pathlib import Path
from typing import Any

import click

from fastrec.commands.common import flags
from fastrec.commands.common.cluster import cluster_options, connected
from fastrec.commands.common.terminal import announcing_compilation, note, report
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.evaluation.evaluate import evaluate

_DEMO_TEST = 0.1


def _split(ratings: RatingSet, test: float, seed: int, by: str) -> tuple[RatingSet, Ratings]:
    if isinstance(ratings, Ratings):
        return ratings.split(test, seed, by=by)
    if by != "random":
        raise click.UsageError("a cluster holds out random rows only; give --test a file")
    return ratings.hold_out(test, seed)


@click.command("fit")
@flags.model_option
@flags.data_option
@click.option("--test", metavar="FILE|FRACTION", help="Ratings to measure the error on.")
@flags.split_option
@click.option("--validation", metavar="FILE|FRACTION", help="Ratings that pick the best epoch.")
@click.option("--out", metavar="MODEL", type=Path, help="Where to save the model.")
@click.option("--checkpoint", metavar="FOLDER", type=Path, help="Where to keep the fit's state.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint, if there is one.")
@cluster_options
@flags.k_option
@flags.json_option
@flags.selection_options
@flags.setting_options()
@flags.file_options()
def command(
    name: str,
    data: str | None,
    test: str | None,
    split: str,
    validation: str | None,
    out: Path | None,
    checkpoint: Path | None,
    resume: bool,
    scheduler: str | None,
    workers: int | None,
    k: int | None,
    as_json: bool,
    **others: Any,
) -> None:
    """Trains on every row unless --test or --validation holds out a fraction."""
    reading, settings = flags.split_options(others)
    model = flags.new_model(name, settings, reading)
    flags.check_output(out, data, test, validation, *flags.feature_files(reading))

    model.check_can_fit(cluster=bool(scheduler or workers))
    with announcing_compilation(), connected(scheduler, workers) as client:
        held_out = flags.fraction_or_ratings("--test", test, reading)
        checks = flags.fraction_or_ratings("--validation", validation, reading)
        train = (
            flags.read_spread_data(data, reading, client)
            if client
            else flags.read_data(data, reading)
        )
        if data is None and test is None:
            held_out = _DEMO_TEST
        if isinstance(held_out, float):
            train, held_out = _split(train, held_out, model.seed, split)
            note(f"holding out {len(held_out):,} for the test")
        elif split != "random":
            raise click.UsageError("--split needs --test with a fraction")
        train = train.compacted()
        start = time.perf_counter()
        model.fit(
            train,
            validation=checks,
            progress=sys.stderr.isatty(),
            checkpoint=checkpoint,
            resume=resume,
        )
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
