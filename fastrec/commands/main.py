"""The entry point: finds the command, and turns what goes wrong into one line."""

import gc
import importlib
import sys
import warnings
from typing import NoReturn

import click

from fastrec import __version__
from fastrec.commands.common.interrupts import INTERRUPTED, watch_for_ctrl_c
from fastrec.commands.common.terminal import note
from fastrec.errors import FastrecError, FastrecWarning

# Each is a module of this package or of `installation`. Only the one that runs is imported.
_COMMANDS = {
    "fit": "Train a model, and save or test it.",
    "predict": "Predict ratings for pairs of a user and an item.",
    "recommend": "List the best items for users, or for someone new.",
    "similar": "List the nearest items or users.",
    "explain": "Show which of a user's items account for a score.",
    "vectors": "Write the vectors whose dot products are the scores.",
    "update": "Take new ratings or items into a saved model.",
    "forget": "Remove users, or everyone's ratings, from a saved model.",
    "evaluate": "Measure a saved model on held-out ratings.",
    "compare": "Measure several models on the same splits.",
    "tune": "Search for a model's best settings.",
    "reproduce": "Run the experiments of a paper.",
}
_INSTALLATION = {
    "compile": "Compile every kernel now, as in an image's build step.",
    "info": "Describe a saved model, or this installation.",
    "models": "List the models and their settings.",
}
_COMMANDS |= _INSTALLATION


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ImportError(name)


def _keep_pandas_out_of_arrow() -> None:
    """Make Arrow's one attempt to import pandas fail: it is slow, and no command needs it."""
    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        importlib.import_module("pyarrow").array([])
    finally:
        sys.meta_path.remove(finder)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        _keep_pandas_out_of_arrow()
        package = f"{__package__}.installation" if cmd_name in _INSTALLATION else __package__
        command: click.Command = importlib.import_module(f"{package}.{cmd_name}").command
        command.help = f"{_COMMANDS[cmd_name]}\n\n{command.callback.__doc__ or ''}"
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except EOFError as error:  # click would report it as it does Ctrl-C
            raise click.ClickException(f"a file or stream ended early: {error}") from error

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="fastrec")
@click.pass_context
def commands(context: click.Context) -> None:
    """Learn from a table of user, item and rating. Try: fit --model i-autorec"""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


def _fail(message: object, status: int = 1) -> NoReturn:
    note("error: " + " ".join(str(message).split("\n")))
    sys.exit(status)


def main() -> None:
    # Importing Numba makes many objects that live to the end. Not collecting them saves 0.2 s.
    gc.set_threshold(500_000)
    watch_for_ctrl_c()
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()


def run(arguments: list[str]) -> None:
    with warnings.catch_warnings(action="always", category=FastrecWarning):
        warnings.showwarning = lambda message, *_, **__: note(f"note: {message}")
        try:
            commands.main(arguments, standalone_mode=False)
        except click.ClickException as error:
            _fail(error.format_message(), error.exit_code)
        except click.Abort:
            _fail("interrupted", INTERRUPTED)
        except (FastrecError, OSError) as error:
            _fail(error)
        except MemoryError:
            _fail("there is not enough memory; try a smaller model or less data")
