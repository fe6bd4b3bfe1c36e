"""`fastrec evaluate`"""

import click

from fastrec.commands.common import flags
from fastrec.commands.common.loading import open_model, split_options
from fastrec.commands.common.terminal import announcing_compilation, report
from fastrec.evaluation.evaluate import evaluate


@click.command("evaluate")
@flags.model_file
@click.argument("test")
@flags.k_option
@click.option("--relevant", type=float, help="The least rating that counts as a hit.")
@flags.popularity_option
@flags.json_option
@flags.setting_options("threads", "device", "include_seen")
@flags.file_options()
def command(
    model_file: str,
    test: str,
    k: int | None,
    relevant: float | None,
    popularity: float | None,
    as_json: bool,
    **others: object,
) -> None:
    """Every row of TEST counts, also those with an id that was not in training."""
    loader, settings = split_options(others)
    model = open_model(model_file, **settings)
    with announcing_compilation():
        held_out = loader.ratings(test)
        report(evaluate(model, held_out, k=k, relevant=relevant, popularity=popularity), as_json)
