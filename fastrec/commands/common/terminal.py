"""What commands print: results on standard output, notes on standard error."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import click

from fastrec.errors import counted

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escaped(text: str) -> str:
    """The text with its control characters spelled out, so that a terminal cannot act on them."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def note(message: str) -> None:
    click.echo(escaped(message), err=True)


def spelled(value: object) -> str:
    """A setting or a figure as it is printed. None is a setting that the data decides."""
    if isinstance(value, Mapping):
        return " ".join(f"{name}={spelled(each)}" for name, each in value.items())
    if isinstance(value, tuple | list):  # a blend's members go by their names
        return ",".join(
            spelled(each["model"] if isinstance(each, Mapping) else each) for each in value
        )
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").rstrip(".") if abs(value) >= 0.1 else f"{value:.4g}"
    return "auto" if value is None else escaped(str(value))


def spelled_basis(basis: Mapping[str, Any]) -> str:
    """What list measures rest on, from the figures that `evaluate` gives."""

    def count(name: str, noun: str) -> str:
        return counted(round(basis[name]), noun)

    return (
        f"{count('users', 'user')} and {count('relevant_rows', 'relevant row')} "
        f"(threshold {basis['threshold']:g}); left out: {count('left_out_seen', 'seen pair')} "
        f"and {count('left_out_users', 'user')} without training rows"
    )


def report(result: Mapping[str, Any], as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(result))
        return
    width = max(map(len, result))
    for name, value in result.items():
        lines = _member_lines(value) if name == "report" else [spelled(value)]
        click.echo(f"{name:{width}}  " + f"\n{'':{width}}  ".join(lines))


def _member_lines(report: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    for row in report:
        member = spelled({"model": row["model"], **row["settings"]}).removeprefix("model=")
        figures = {name: row[name] for name in ("weight", "validation_error") if row[name]}
        yield f"{member}: {spelled(row['reason'])}" + (f" ({spelled(figures)})" if figures else "")


@contextlib.contextmanager
def announcing_compilation() -> Iterator[None]:
    """Says once that kernels are being compiled, which is slow but is then cached."""
    from numba.core import event

    class Announcer(event.Listener):
        announced = False

        def on_start(self, event: object) -> None:
            if not self.announced:
                self.announced = True
                note("compiling kernels for this machine; later runs will reuse them")

        def on_end(self, event: object) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield
