"""`fastrec reproduce`"""

import importlib.util
import itertools
import json
import sys
from collections import defaultdict
from pathlib import Path

import click

from fastrec.commands.common import flags
from fastrec.commands.common.loading import split_options
from fastrec.commands.common.terminal import announcing_compilation, note
from fastrec.data.ratings import Ratings
from fastrec.papers.experiments import EXPERIMENTS, Cell
from fastrec.papers.protocol import Run
from fastrec.papers.report import Table, markdown, plot
from fastrec.papers.result_cache import ResultCache
from fastrec.settings import Settings

_PAPERS_DATA = {"autorec": "ml-1m", "semi-ae-mf": "ml-100k"}
_BOOK_CROSSING_CORE = 5


def _measure(
    cells: list[Cell], data: Ratings, runs: int, cache: ResultCache, machine: Settings
) -> dict[str, Table]:
    tables: dict[str, Table] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for number, share in itertools.product(range(runs), sorted({cell.share for cell in cells})):
        run = Run(data, share, number, cache, machine)
        own = [cell for cell in cells if cell.share == share]
        label = f"run {number + 1} of {runs}, {share:.0%} training"
        with click.progressbar(own, label=label, file=sys.stderr) as progress:
            for cell in progress:
                tables[cell.table][cell.row][cell.column].append(cell.measure(run))
    return tables


@click.command("reproduce")
@click.argument("paper", type=click.Choice(list(EXPERIMENTS)))
@click.option("--data", metavar="FILE|NAME", help="By default ml-1m or ml-100k, as in the paper.")
@click.option("--runs", type=click.IntRange(1, 1000), default=5, show_default=True)
@click.option("--out", metavar="FOLDER", type=Path, help="By default reproduction/PAPER-DATA.")
@flags.json_option
@flags.selection_options
@flags.setting_options("threads", "device")
@flags.file_options()
def command(
    paper: str, data: str | None, runs: int, out: Path | None, as_json: bool, **others: object
) -> None:
    """Prints tables of RMSE, and saves them with plots. Run it again to resume."""
    loader, machine = split_options(others)
    source = data or _PAPERS_DATA[paper]
    with announcing_compilation():
        ratings = loader.data(source)
        if ratings.name == "book-crossing" and "core" not in loader.options:
            ratings = ratings.core(_BOOK_CROSSING_CORE)
            note(f"using its 5-core, which is our choice (--core 1 keeps all): {ratings}")
        folder = out or Path("reproduction", f"{paper}-{ratings.name or Path(source).stem}")
        folder.mkdir(parents=True, exist_ok=True)
        cache = ResultCache(folder / "fits.jsonl", ratings)
        tables = _measure(list(EXPERIMENTS[paper]()), ratings, runs, cache, machine)

    text = "\n".join(itertools.starmap(markdown, tables.items()))
    (folder / "tables.md").write_text(text, encoding="utf-8")
    sweeps = tables.keys() - {"models"}
    if importlib.util.find_spec("matplotlib"):
        for name in sweeps:
            plot(name, tables[name], folder / f"{name}.png")
    elif sweeps:
        note('for the plots, pip install ".[plot]" and run this again; nothing is refitted')
    note(f"saved in {folder}")
    click.echo(json.dumps(tables) if as_json else text.rstrip())
