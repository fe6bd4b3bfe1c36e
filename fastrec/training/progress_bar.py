"""The bar that `fit(progress=True)` draws on standard error."""

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def progress_bar(epochs: int) -> Iterator[Callable[[int, float, float | None], None]]:
    """Yields a function to call with each epoch's number, loss and validation error."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = MofNCompleteColumn(), BarColumn(), TimeRemainingColumn(), "{task.description}"
    console = Console(stderr=True)
    bar = Progress("epoch", *columns, console=console, redirect_stdout=False, redirect_stderr=False)
    with bar:
        task = bar.add_task("", total=epochs)

        def show(number: int, loss: float, validation_error: float | None) -> None:
            text = f"loss {loss:.4g}"
            if validation_error is not None:
                text += f", validation error {validation_error:.4f}"
            bar.update(task, completed=number, description=text)

        yield show
