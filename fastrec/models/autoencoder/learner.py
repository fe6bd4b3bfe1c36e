"""One fit of an AutoRec. Rows are what it encodes: items for I-AutoRec, users for U-AutoRec."""

import numpy as np

from fastrec.data.csr import Csr
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.devices import host_threads
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatArray, Link, Rule
from fastrec.models.autoencoder.autoencoder import Autoencoder
from fastrec.models.autoencoder.config import AutoencoderConfig
from fastrec.models.autoencoder.views import TrainingView
from fastrec.training.biases import fit_biases
from fastrec.training.calibration import CalibrationSet
from fastrec.training.loop import Arrays, State
from fastrec.training.parameters import Weights
from fastrec.training.warm_start import WarmStart

# Of the weights at a warm start, for ratings and for ranking. A cold fit stops early, which
# regularises it, so without some forgetting fit after fit would overfit.
_KEPT = 0.91, 0.8


class AutoRecLearner:
    def __init__(
        self,
        data: TrainingData,
        weights: Weights,
        config: AutoencoderConfig,
        side: Side,
        residual: bool,
        calibrate: bool,
    ) -> None:
        self._weights, self._config, self._side = weights, config, side
        self._trust, self._unit = 1.0, data.scale.spread  # the second is that of the stored biases
        self._surplus, self._calibrates = 0.0, False
        if loss := config.ranking:
            targets = data.preferences().converted(loss.targets)
            self._surplus = loss.surplus(targets)
            rows = targets.transposed() if side == Side.ITEM else targets
            self._all = self._training = TrainingView.ranking(rows, loss)
            shares = data.liked_shares() * np.float32(loss.popularity_weight)
            self._biases = [np.zeros(len(data.users), np.float32), shares]
            self._trust, self._unit = 1 - loss.popularity_weight, 1.0
        else:
            self._view_ratings(data, residual, calibrate)
        self._network = Autoencoder(weights, config, self._training, data.feature_rows(side))

    def _view_ratings(self, data: TrainingData, residual: bool, calibrate: bool) -> None:
        """Set `_training`, and `_all`, which has the calibration set too and makes the codes."""
        weights, side = self._weights, self._side
        matrix = data.standardised().transposed() if side == Side.ITEM else data.standardised()
        baseline = fit_biases(matrix, data.counts(side.other), weights.device)
        self._biases = [baseline[each].biases.astype(np.float32) for each in (side, side.other)]
        if not residual:
            self._all = self._training = TrainingView.papers(matrix, data.scale)
            return
        self._calibrates = calibrate and weights.rule != Rule.RECORD
        mean_count = matrix.entries / matrix.shape[0]
        self._calibration = held_out = CalibrationSet.of(
            matrix, self._calibrates, weights.seed, weights.start, side
        )
        matrix, biases = matrix.without(held_out.entries), held_out.hidden_from(baseline)
        self._bias_scores = held_out.offsets(biases)
        self._training = TrainingView.residual(matrix, biases, mean_count)
        further = Csr.grouped(held_out.rows, held_out.columns, held_out.values, matrix.shape)
        self._all = TrainingView.residual(matrix, baseline, mean_count, further)

    def earlier(self, start: WarmStart, name: str, fresh: FloatArray) -> FloatArray:
        kept = _KEPT[bool(self._config.ranking)]
        return start.onto(name, fresh, 1.0 if "bias" in name else kept)

    def state(self) -> State:
        self._network.outer.fetch(with_moments=True)
        return State(self._weights.device, self._weights.state())

    def run_epoch(self, epoch: int) -> float:
        return (self._network.run_epoch(epoch) - self._surplus) / self._training.matrix.entries

    def loss(self) -> float:
        return self._network.run_epoch(0) - self._surplus + self._network.penalty()

    def _measure_trust(self) -> float:
        """On the calibration set, which neither the weights nor their inputs have seen."""
        device, held_out = self._weights.device, self._calibration
        rows, columns, plain = held_out.rows, held_out.columns, self._bias_scores
        scores, decoder = self._weights.zeros(len(rows)), self._network.decoder.value
        for first, codes in self._network.codes(self._training.transform):
            part = slice(*np.searchsorted(rows, [first, first + len(codes)]))
            pairs = device.put(rows[part] - first), device.put(columns[part])
            device.score_pairs(Link(), codes, pairs[0], decoder, pairs[1], scores[part])
        return held_out.trust(device, self._config.link, plain, plain + device.get(scores))

    def learned(self) -> Arrays:
        self._network.outer.fetch(with_moments=False)
        codes = np.empty((self._all.matrix.shape[0], self._config.sizes[-1]), np.float32)
        device = self._weights.device
        for first, part in self._network.codes(self._all.transform):
            own = codes[first : first + len(part)]
            cpu.blas.copy(host_threads(device), device.get(part)[:, : codes.shape[1]], own)
        return self._weights.values() | {
            "codes": codes,
            "trust": np.array(
                self._measure_trust() if self._calibrates else self._trust, np.float32
            ),
            "user_biases": self._biases[Side.USER] * self._unit,
            "item_biases": self._biases[Side.ITEM] * self._unit,
        }
