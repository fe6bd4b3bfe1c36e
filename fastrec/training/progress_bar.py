"""The bar that `fit(progress=True)` draws on standard error."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastrec.training.loop import Epoch


@contextlib.contextmanager
def progress_bar(epochs: int) -> Iterator[Callable[["Epoch"], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = (
        "epoch",
        MofNCompleteColumn(),
        BarColumn(),
        TimeRemainingColumn(),
        "{task.description}",
    )
    console = Console(stderr=True)
    with Progress(*columns, console=console, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task("", total=epochs)

        def show(epoch: "Epoch") -> None:
            text = f"loss {epoch.loss:.4g}"
            if epoch.validation_error is not None:
                text += f", validation error {epoch.validation_error:.4f}"
            bar.update(task, completed=epoch.number, description=text)

        yield show
