"""`fastrec info`"""

import platform
from importlib import metadata
from typing import Any

import click

from fastrec import __version__
from fastrec.commands.common import flags
from fastrec.commands.common.terminal import report
from fastrec.data.ids import Side
from fastrec.devices import usable_cores
from fastrec.models.registry import load


def _installation() -> dict[str, Any]:
    versions = {name: metadata.version(name) for name in ("numpy", "numba", "pyarrow")}
    python = platform.python_version()
    return {"fastrec": __version__, "python": python, **versions, "threads": usable_cores()}


def _model(path: str) -> dict[str, Any]:
    model = load(path)
    fitted, known = model.fitted, model.predictor.data
    return {
        "model": fitted.model,
        "settings": fitted.settings,
        "users": len(known.users),
        "items": len(known.items),
        "ratings": int(known.item_counts.sum()),
        "scale": {"low": known.scale.low, "high": known.scale.high, "mean": known.scale.mean},
        "titles": len(known.titles),
        "features": {
            str(side): each.width if each else 0
            for side, each in zip(Side, known.features, strict=True)
        },
        "best_epoch": fitted.best_epoch,
        **({"report": fitted.report} if fitted.report else {}),
    }


@click.command("info")
@click.argument("model_file", metavar="[MODEL]", required=False)
@flags.json_option
def command(model_file: str | None, as_json: bool) -> None:
    report(_model(model_file) if model_file else _installation(), as_json)
