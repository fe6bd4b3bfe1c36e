"""`fastrec info`"""

import platform
from importlib import metadata

import click

from fastrec import __version__
from fastrec.commands.common import flags
from fastrec.commands.common.terminal import report
from fastrec.data.ids import Side
from fastrec.devices import usable_cores
from fastrec.models.registry import load


def _installation() -> dict[str, object]:
    versions = {name: metadata.version(name) for name in ("numpy", "numba", "pyarrow")}
    python = platform.python_version()
    return {"fastrec": __version__, "python": python, **versions, "threads": usable_cores()}


def _model(path: str) -> dict[str, object]:
    model = load(path)
    fitted, data = model.fitted, model.predictor.data
    widths = [features.width if features else 0 for features in data.features]
    return {
        "model": fitted.model,
        "settings": fitted.settings,
        "users": len(data.users),
        "items": len(data.items),
        "ratings": int(data.item_counts.sum()),
        "history": data.has_history,
        "scale": {"low": data.scale.low, "high": data.scale.high, "mean": data.scale.mean},
        "titles": len(data.titles),
        "features": dict(zip(map(str, Side), widths, strict=True)),
        "best_epoch": fitted.best_epoch,
        **({"report": fitted.report} if fitted.report else {}),
    }


@click.command("info")
@click.argument("model_file", metavar="[MODEL]", required=False)
@flags.json_option
def command(model_file: str | None, as_json: bool) -> None:
    report(_model(model_file) if model_file else _installation(), as_json)
