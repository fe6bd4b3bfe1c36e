"""Probabilistic matrix factorisation (Salakhutdinov and Mnih 2007)."""

from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import Activation, Link
from fastrec.models.factorisation.base import Factorisation
from fastrec.models.factorisation.learner import slope_at_mean
from fastrec.models.factorisation.unbiased import UnbiasedLearner, unbiased_scorer
from fastrec.serving.scorer import Scorer
from fastrec.settings import chosen
from fastrec.storage.fitted import Parts
from fastrec.training.parameters import Weights


class PMF(Factorisation):
    """Probabilistic matrix factorisation: a dot product, squashed onto the rating scale.

        r̂ = low + (high - low) (10 σ(p_u · q_i) - 1) / 8
        L = Σ_Ω (z - ẑ)² + reg (Σ ‖p_u‖² + Σ ‖q_i‖²)

    Its Gaussian priors give one penalty for each vector. The leading factors have priors of their
    own, as in `MF`. An unknown id has the mean vector of the training ratings.

    Parameters
    ----------
    reg : float, optional
        The L2 penalty for each vector. By default it grows with the ratings that a vector has.
    learning_rate : float, optional
        By default 0.1, divided by the sigmoid's slope at the mean rating.
    factors, optimizer, calibrate, epochs
        As in `Factorisation`, which also has the settings of every `Model`.

    Attributes
    ----------
    user_factors_, item_factors_ : array of shape (ids, factors)
        p and q.
    trust_ : float array
        The calibrated shrinkage towards the biases; the other arrays already include it.
    """

    name = "pmf"
    # With no penalty for each rating, a tiny start is what keeps weak factors from growing.
    usual_rate, deviation = 0.1, 0.0004

    def _penalties(self) -> tuple[float, float]:
        return 0.0, chosen(self.reg)

    def _link(self, data: TrainingData) -> Link:
        # The margins let a finite score reach the ends of the scale.
        link = data.scale.link(Activation.SIGMOID)
        if link == Link():
            return link
        return Link(link.kind, link.origin - link.gain / 8, link.gain * 10 / 8)

    def _usual_penalties(self, data: TrainingData) -> dict[str, float]:
        usual_count = 2 * data.history.entries / sum(data.history.shape)
        reg = (2.5 + 0.06 * min(usual_count, 300)) * slope_at_mean(self._link(data))
        return {"reg": float(f"{reg:.3g}")}

    def _gradient_learner(self, data: TrainingData, weights: Weights) -> UnbiasedLearner:
        return UnbiasedLearner(self._config(data), 1.0, data, weights)

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        return unbiased_scorer(data, learned, self._link(data), 1.0)
