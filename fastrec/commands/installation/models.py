"""`fastrec models`"""

import dataclasses
import inspect

import click

from fastrec.commands.common import flags
from fastrec.commands.common.terminal import report, spelled
from fastrec.models.registry import MODELS, create


def _first_doc_line(model: type) -> str:
    return (inspect.getdoc(model) or "").partition("\n")[0]


@click.command("models")
@click.argument("name", required=False)
@flags.json_option
def command(name: str | None, as_json: bool) -> None:
    """With a NAME, lists that model's settings. "auto" is worked out from the data."""
    if name is None:
        report({name: _first_doc_line(model) for name, model in MODELS.items()}, as_json)
    elif as_json:
        report(create(name).get_params(), as_json)
    else:
        lines = {
            flags.flag_of(field.name): f"{spelled(field.default):9} {field.metadata['meaning']}"
            for field in dataclasses.fields(create(name))
        }
        report(lines, as_json)
