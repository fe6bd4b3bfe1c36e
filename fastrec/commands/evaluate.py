"""`fastrec evaluate`"""

import click

from fastrec.commands.common import flags
from fastrec.commands.common.loading import open_model, split_options
from fastrec.commands.common.terminal import announcing_compilation, report
from fastrec.evaluation.evaluate import evaluate
from fastrec.evaluation.lists import ListsLike, read_lists
from fastrec.models.base import Model


@click.command("evaluate")
@click.argument("files", metavar="[MODEL] TEST", nargs=-1)
@click.option("--lists", metavar="FILE", help="A table of user, rank and item, in place of MODEL.")
@click.option("--train", metavar="FILE", help="The rows that --lists were made from.")
@flags.k_option
@flags.relevant_option
@flags.popularity_option
@click.option(
    "--include-seen/--no-include-seen",
    default=None,
    help="Whether lists may repeat what a user had; by default as the model was fitted.",
)
@flags.json_option
@flags.setting_options("threads", "device")
@flags.file_options()
def command(
    files: tuple[str, ...],
    lists: str | None,
    train: str | None,
    k: list[int] | None,
    relevant: float | None,
    popularity: float | None,
    include_seen: bool | None,
    as_json: bool,
    **others: object,
) -> None:
    """Prints the errors and the list measures on TEST, and the users and rows that they rest on."""
    if len(files) != (1 if lists else 2):
        raise click.UsageError("give MODEL and TEST, or --lists FILE and TEST")
    loader, settings = split_options(others)
    if lists:
        measured: Model | ListsLike = read_lists(lists, **loader.only("encoding"))
    else:
        measured = open_model(files[0], **settings)
        loader.serve_fitted(measured.fitted)
    with announcing_compilation():
        result = evaluate(
            measured,
            loader.ratings(files[-1]),
            k=k,
            relevant=relevant,
            popularity=popularity,
            include_seen=include_seen,
            train=loader.ratings(train) if train else None,
        )
    report(result, as_json)
