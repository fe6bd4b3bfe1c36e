"""What each paper measured, as tables of RMSE."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from fastrec.papers.protocol import Entry, Run


@dataclass(frozen=True)
class Cell:
    """One figure of a table, which is measured once in each run."""

    table: str
    row: str
    column: str
    share: float  # of the ratings that train
    measure: Callable[[Run], float]


def autorec() -> Iterator[Cell]:
    """Sedhain et al. (2015): 90% for training and 500 hidden units."""
    for row, entry in {
        "I-AutoRec": Entry("i-autorec", {"hidden": 500}),
        "U-AutoRec": Entry("u-autorec", {"hidden": 500}),
        "I-AutoRec 500-250-500": Entry("i-autorec", {"hidden": (500, 250, 500)}),
    }.items():
        published = partial(Run.default_rmse, entry=entry.changed(residual=False, noise=0))
        yield Cell("models", row, "the paper's model", 0.9, published)
        yield Cell("models", row, "fastrec's default", 0.9, partial(Run.default_rmse, entry=entry))


# The paper's six models, each with the setting that the paper calls its dimension.
_PAPER_MODELS = {
    "Biased SVD": (Entry("biased-svd", {"factors": 20}), "factors"),
    "PMF": (Entry("pmf", {"factors": 20}), "factors"),
    "SVD++": (Entry("svd++", {"factors": 20}), "factors"),
    "U-AutoRec": (Entry("u-autorec", {"hidden": 20}), "hidden"),
    "DCF": (Entry("dcf", {"factors": 20}), "factors"),
    "Semi-AE MF": (Entry("semi-ae-mf", {"factors": 20}), "factors"),
}
_EXTRA_MODELS = {
    "U-AutoRec, default size": Entry("u-autorec"),
    "DCF, no features": Entry("dcf", {"factors": 20}, features=False),
    "Semi-AE MF, no features": Entry("semi-ae-mf", {"factors": 20}, features=False),
}


def semi_ae_mf() -> Iterator[Cell]:
    """Zhang, Xue and Liu: six models at 80% and 90%, then the dimension and β at 90%."""
    entries = {row: entry for row, (entry, _) in _PAPER_MODELS.items()} | _EXTRA_MODELS
    baseline = partial(Run.default_rmse, entry=Entry("baseline"))
    for share in (0.8, 0.9):
        column = f"{share:.0%} training"
        for row, entry in entries.items():
            yield Cell("models", row, column, share, partial(Run.tuned_rmse, entry=entry))
        yield Cell("models", "Baseline", column, share, baseline)
    for row, (entry, dimension) in _PAPER_MODELS.items():
        for size in (10, 20, 40, 80):
            measure = partial(Run.tuned_rmse, entry=entry, changes={dimension: size})
            yield Cell("dimension", row, str(size), 0.9, measure)
    for beta in (0.01, 0.025, 0.05, 0.1, 0.2, 0.4):
        measure = partial(Run.tuned_rmse, entry=entries["Semi-AE MF"], changes={"beta": beta})
        yield Cell("beta", "Semi-AE MF", str(beta), 0.9, measure)


EXPERIMENTS = {"autorec": autorec, "semi-ae-mf": semi_ae_mf}
