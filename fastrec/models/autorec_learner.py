"""One fit of an AutoRec. Rows are what it encodes: items for I-AutoRec, users for U-AutoRec."""

import numpy as np

from fastrec.data.csr import Csr
from fastrec.fitted import Known
from fastrec.kernels.layout import Link, Rule
from fastrec.models.autoencoder import Autoencoder, Design, View
from fastrec.models.biases import Side, fit_biases
from fastrec.models.probe import Probe
from fastrec.objective import surplus
from fastrec.training import Arrays
from fastrec.weights import Weights


class AutoRecLearner:
    def __init__(
        self,
        known: Known,
        weights: Weights,
        design: Design,
        side: int,
        residual: bool,
        calibrate: bool,
    ) -> None:
        self._weights, self._design, self._side, self._scale = weights, design, side, known.scale
        self._surplus, self._calibrates = 0.0, False
        if design.ranks:
            matrix = known.preferences()
            self._surplus = surplus(matrix.values)
            self._all = self._training = View.ranking(matrix.transposed() if side else matrix)
        else:
            self._view_ratings(known, residual, calibrate)
        self._network = Autoencoder(weights, design, self._training, known.feature_rows(side))

    def _view_ratings(self, known: Known, residual: bool, calibrate: bool) -> None:
        weights, side = self._weights, self._side
        matrix = known.standardised().transposed() if side else known.standardised()
        usual_count = len(matrix.values) / matrix.shape[0]

        def view(matrix: Csr, sides: tuple[Side, Side]) -> View:
            if residual:
                return View.residual(matrix, sides, usual_count)
            return View.plain(matrix, sides, known.scale)

        baseline = fit_biases(matrix, known.counts(1 - side))
        self._all = self._training = view(matrix, baseline)
        self._calibrates = calibrate and residual and weights.rule != Rule.RECORD
        self._probe = probe = Probe.of(matrix, self._calibrates, weights.seed)
        if self._calibrates:
            self._training = view(matrix.without(probe.entries), probe.hidden_from(baseline))

    def run_epoch(self, epoch: int) -> float:
        return (self._network.run_epoch(epoch) - self._surplus) / len(self._training.inputs)

    def loss(self) -> float:
        return self._network.run_epoch(0) - self._surplus + self._network.penalty()

    def _measure_trust(self) -> float:
        """On the probe, which neither the weights nor the inputs of `_training` have seen."""
        device, rows, columns = self._weights.device, self._probe.rows, self._probe.columns
        scores, decoder = self._weights.zeros(len(rows)), self._network.decoder.matrix.value
        for first, codes in self._network.codes(self._training):
            part = slice(*np.searchsorted(rows, [first, first + len(codes)]))
            pairs = device.put(rows[part] - first), device.put(columns[part])
            device.score_pairs(Link(), codes, pairs[0], decoder, pairs[1], scores[part])
        offsets = self._probe.offsets(self._training.sides)
        return self._probe.trust(device, self._design.link, offsets, offsets + device.get(scores))

    def learned(self) -> Arrays:
        codes = np.empty((self._all.matrix.shape[0], self._design.sizes[-1]), np.float32)
        for first, part in self._network.codes(self._all):
            codes[first : first + len(part)] = self._weights.device.get(part)[:, : codes.shape[1]]
        users, items = self._all.sides[:: -1 if self._side else 1]
        return self._weights.values() | {
            "codes": codes,
            "trust": np.array(self._measure_trust() if self._calibrates else 1, np.float32),
            "user_biases": users.biases.astype(np.float32) * self._scale.spread,
            "item_biases": items.biases.astype(np.float32) * self._scale.spread,
        }
