"""What decides one fit of an autoencoder."""

from dataclasses import dataclass

from fastrec.kernels.layout import Activation, Link, Rule
from fastrec.training.objectives import RankingLoss

# The most ratings whose batches are cached, at 20 bytes each. With more, each step makes its own.
KEPT_RATINGS = 100_000_000


@dataclass(frozen=True)
class AutoencoderConfig:
    """A network's settings, with every value chosen."""

    sizes: tuple[int, ...]
    activation: Activation
    link: Link
    noise: float
    reg: float
    feature_reg: float
    batch_size: int
    learning_rate: float
    epochs: int
    weight: float = 1.0  # of the whole loss
    ranking: RankingLoss | None = None  # which brings its own link
    kept_ratings: int = KEPT_RATINGS
    rules: tuple[Rule, Rule] = Rule.ADAM, Rule.ADAM  # what stands for Adam in V and F, and in W
