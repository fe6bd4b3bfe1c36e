"""`fastrec tune`"""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from fastrec.commands.common import flags
from fastrec.commands.common.cluster import cluster_options, connected
from fastrec.commands.common.terminal import announcing_compilation, inert, note, spelled
from fastrec.errors import extra
from fastrec.evaluation.tune import Trial, tune


def _show(trial: Trial) -> None:
    error = "stopped early" if trial.validation_error is None else f"{trial.validation_error:.5f}"
    note(f"trial {trial.number}: {error}  {spelled(trial.settings) or 'the defaults'}")


@click.command("tune")
@flags.model_option
@flags.data_option
@click.option("--trials", type=int, default=30, show_default=True, help="How many fits in all.")
@click.option("--validation", metavar="FILE|FRACTION", default="0.1", show_default=True)
@click.option("--study", metavar="FILE", type=Path, help="Keeps the trials; run again to resume.")
@cluster_options
@flags.json_option
@flags.selection_options
@flags.setting_options()
@flags.file_options()
def command(
    name: str,
    data: str | None,
    trials: int,
    validation: str,
    study: Path | None,
    as_json: bool,
    scheduler: str | None,
    workers: int | None,
    **others: Any,
) -> None:
    """Prints the fit command for the best settings. A setting that you give stays fixed."""
    reading, settings = flags.split_options(others)
    extra("optuna", "tune")
    model = flags.new_model(name, settings, reading)
    with announcing_compilation(), connected(scheduler, workers) as client:
        checks = flags.fraction_or_ratings("--validation", validation, reading)
        ratings = flags.read_data(data, reading)
        result = tune(
            model,
            ratings,
            trials=trials,
            validation=checks,
            study=study,
            callback=_show,
            client=client,
        )
    chosen = {"model": model.name, "data": data, **reading, **settings, **result.best.settings}
    line = shlex.join(["fastrec", "fit", *flags.as_flags(chosen)])
    if as_json:
        trials_run = list(map(asdict, result.trials))
        click.echo(json.dumps({"command": line, **asdict(result.best), "trials": trials_run}))
    else:
        note(
            f"best: trial {result.best.number}, validation error {result.best.validation_error:.5f}"
        )
        click.echo(inert(line))
