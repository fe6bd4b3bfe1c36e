"""`fastrec fit`"""

import math
import sys
import time
from pathlib import Path

import click

from fastrec.commands.common import flags
from fastrec.commands.common.cluster import connected
from fastrec.commands.common.loading import split_options
from fastrec.commands.common.output import check_output
from fastrec.commands.common.splitting import implied_split, pass_split, size_or_ratings
from fastrec.commands.common.terminal import announcing_compilation, note, report
from fastrec.data import splits
from fastrec.data.ids import Side
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.devices import thread_count
from fastrec.evaluation.evaluate import evaluate
from fastrec.models.ensemble.auto import Auto
from fastrec.models.registry import create, load

_MANY_REPEATS = 0.1  # as a share of the events


def _note_repeats(data: RatingSet) -> None:
    if data.kind == "events" and (matrix := data.by_user.local):
        share = len(matrix.repeats()) / len(data)
        if share >= _MANY_REPEATS:
            note(
                f"{share:.0%} of the events repeat an earlier one's user and item; "
                "lists leave out what a user has had, unless you give --include-seen"
            )


@click.command("fit")
@flags.model_option
@flags.data_option
@click.option(
    "--test",
    metavar="FILE|SIZE",
    help="To measure on: a file, a fraction, a date, or N for --split last.",
)
@flags.split_option
@click.option("--validation", metavar="FILE|SIZE", help="The same, to pick the best epoch.")
@click.option("--out", metavar="MODEL", type=Path, help="Where to save the model.")
@click.option("--checkpoint", metavar="FOLDER", type=Path, help="Where to keep the fit's state.")
@click.option("--resume", is_flag=True, help="Go on from the checkpoint, if there is one.")
@click.option(
    "--warm-start", metavar="MODEL", help="An earlier fit to start from; --out may be it."
)
@flags.cluster_options
@flags.k_option
@flags.relevant_option
@flags.json_option
@flags.selection_options
@flags.setting_options()
@flags.file_options()
def command(
    name: str,
    data: str | None,
    test: str | None,
    split: str | None,
    validation: str | None,
    out: Path | None,
    checkpoint: Path | None,
    resume: bool,
    warm_start: str | None,
    scheduler: str | None,
    workers: int | None,
    k: list[int] | None,
    relevant: float | None,
    as_json: bool,
    **others: object,
) -> None:
    """Trains on every row unless --test or --validation holds some out."""
    loader, settings = split_options(others)
    model = create(name, **settings)
    loader.serve(model.get_params())
    has_users, has_items = (loader.has_features(side) for side in Side)
    model.check_can_fit(features=has_users, cluster=bool(scheduler or workers))
    check_output(out, data, test, validation, *loader.feature_files)
    earlier = None if warm_start is None else load(warm_start)
    from fastrec.kernels.cpu.runtime.ahead import Helpers  # --help does without Numba

    with (
        announcing_compilation(),
        Helpers(thread_count(model.threads)) as helpers,
        connected(scheduler, workers) as client,
    ):
        objective = model.get_params().get("objective", "rating")
        helpers.expect("reading", *[f"{model.name} {objective}"] * (model.device == "cpu"))
        held_out = size_or_ratings(loader, "--test", test, split)
        checks = size_or_ratings(loader, "--validation", validation, split)
        if data is None and test is None:
            held_out = splits.usual_size(split or "random")
        split = implied_split(split, held_out)
        is_random = isinstance(held_out, int | float)  # a test that has a size and no other kind
        is_used = pass_split(model, split or ("random" if is_random else None)) or any(
            isinstance(each, int | float | str) for each in (held_out, checks)
        )
        if split not in (None, "random") and not is_used:
            raise click.UsageError("--split needs --test or --validation with a size, not a file")
        train = loader.data_on_cluster(data, client) if client else loader.data(data)
        if objective is None and model.device == "cpu":
            helpers.expect(f"{model.name} {'ranking' if train.kind == 'events' else 'rating'}")
        if has_items and not model.takes_features:
            model.check_can_fit(features=not train.titles)
            note(f"{name} takes no features: only the titles of --item-features are used")
        if name == "next-item" and not train.entry_times():
            note("next-item cannot tell the order without times; name them with --time-column")
        if "include_seen" not in settings:
            _note_repeats(train)
        if isinstance(held_out, int | float | str):
            train, held_out = train.split(held_out, model.seed, by=split or "random")
            note(f"holding out {len(held_out):,} for the test")
        if relevant is not None and held_out is None:
            raise click.UsageError("--relevant needs --test")
        train = train.compacted()
        if isinstance(model, Auto) and not earlier:
            note(f"auto expects to take about {math.ceil(model.expected_seconds(train)):,} s")
        progress, start = sys.stderr.isatty(), time.perf_counter()
        model.fit(
            train,
            validation=checks,
            split=None if checks is None else split,
            progress=progress,
            checkpoint=checkpoint,
            resume=resume,
            warm_start=earlier,
        )
        seconds = time.perf_counter() - start
        if out:
            model.save(out)
            note(f"saved {out}")
        errors = {}
        if isinstance(held_out, Ratings):
            errors = evaluate(model, held_out, k=k, relevant=relevant)

    fitted = model.fitted
    result = {"model": model.name, "settings": fitted.settings, "train_rows": len(train)}
    if fitted.report:
        result["report"] = fitted.report
    elif checks is not None:
        result.update(best_epoch=fitted.best_epoch, validation_error=min(fitted.validation_errors))
    report(result | errors | {"fit_seconds": round(seconds, 3)}, as_json)
