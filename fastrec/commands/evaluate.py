"""`fastrec evaluate`"""

from typing import Any

import click

from fastrec.commands.common import flags
from fastrec.commands.common.terminal import announcing_compilation, report
from fastrec.datasets.loading import load_dataset
from fastrec.evaluation.evaluate import evaluate


@click.command("evaluate")
@flags.model_file
@click.argument("test")
@flags.k_option
@click.option("--relevant", type=float, help="The least rating that counts as a hit.")
@flags.popularity_option
@flags.json_option
@flags.setting_options("threads", "device")
@flags.file_options()
def command(
    model_file: str,
    test: str,
    k: int | None,
    relevant: float | None,
    popularity: float | None,
    as_json: bool,
    **others: Any,
) -> None:
    """Every row of TEST counts, also those with an id that was not in training."""
    reading, settings = flags.split_options(others)
    model = flags.open_model(model_file, settings)
    with announcing_compilation():
        report(
            evaluate(
                model, load_dataset(test, **reading), k=k, relevant=relevant, popularity=popularity
            ),
            as_json,
        )
