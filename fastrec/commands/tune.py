"""`fastrec tune`"""

import json
import shlex
from dataclasses import asdict
from functools import partial
from pathlib import Path

import click

from fastrec.commands.common import flags
from fastrec.commands.common.cluster import connected
from fastrec.commands.common.loading import split_options
from fastrec.commands.common.splitting import size_or_ratings
from fastrec.commands.common.terminal import (
    announcing_compilation,
    escaped,
    note,
    spelled,
    spelled_basis,
)
from fastrec.errors import extra
from fastrec.evaluation.tune import Trial, tune
from fastrec.models.registry import create


def _show(trial: Trial) -> None:
    error = "stopped early" if trial.validation_error is None else f"{trial.validation_error:.5f}"
    note(f"trial {trial.number}: {error}  {spelled(trial.settings) or 'the defaults'}")


@click.command("tune")
@flags.model_option
@flags.data_option
@click.option("--trials", type=int, default=30, show_default=True, help="How many fits in all.")
@click.option(
    "--validation", metavar="FILE|SIZE", help="As for fit; by default 0.1, or 1 for --split last."
)
@flags.split_option
@click.option("--study", metavar="FILE", type=Path, help="Keeps the trials; run again to resume.")
@flags.relevant_option
@flags.cluster_options
@flags.json_option
@flags.selection_options
@flags.setting_options()
@flags.file_options()
def command(
    name: str,
    data: str | None,
    trials: int,
    validation: str | None,
    split: str | None,
    study: Path | None,
    relevant: float | None,
    as_json: bool,
    scheduler: str | None,
    workers: int | None,
    **others: object,
) -> None:
    """Prints the fit command for the best settings. A setting that you give stays fixed."""
    loader, settings = split_options(others)
    extra("optuna", "tune")
    model = create(name, **settings)
    loader.serve(model.get_params())
    model.check_can_fit(features=bool(loader.feature_files))
    with announcing_compilation(), connected(scheduler, workers) as client:
        checks = size_or_ratings(loader, "--validation", validation, split)
        search = partial(tune, trials=trials, study=study, callback=_show, client=client)
        result = search(
            model, loader.data(data), validation=checks, split=split or "random", relevant=relevant
        )
    best = result.best
    options = {"model": model.name, "data": data, **loader.options, **settings, **best.settings}
    line = shlex.join(["fastrec", "fit", *flags.as_flags(options)])
    if as_json:
        trials_run = list(map(asdict, result.trials))
        click.echo(
            json.dumps({"command": line, **asdict(best), **result.basis, "trials": trials_run})
        )
    else:
        note(f"best: trial {best.number}, validation error {best.validation_error:.5f}")
        if result.basis:
            note(f"the errors are 1 - nDCG@10, and rest on {spelled_basis(result.basis)}")
        click.echo(escaped(line))
