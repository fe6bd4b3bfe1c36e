"""The Gibbs sampler of `bayes-mf`, and what it keeps of its samples."""

import numpy as np

from fastrec.data.csr import Csr, positions
from fastrec.data.ids import Side
from fastrec.data.training_data import TrainingData
from fastrec.kernels import cpu
from fastrec.kernels.layout import Evidence, FloatArray, FloatMatrix, FloatVector, Pattern, padded
from fastrec.models.bayesian.low_rank_mean import LowRankMean, MatrixPair
from fastrec.models.bayesian.priors import Draws, NoisePrior, VectorPrior, tail_weight
from fastrec.training.biases import fit_biases
from fastrec.training.loop import Arrays, State
from fastrec.training.parameters import Weights
from fastrec.training.warm_start import WarmStart

# Adler's over-relaxation: a draw leans away from the last one, which keeps the posterior exact
# and crosses it in fewer sweeps.
OVERRELAXATION = 0.6
# Factors rotate slowly, so over a run this short the product of their means is the mean of their
# products, less some noise. Over a whole chain it is not.
_RUN_LENGTH = 8
_FIXED_PRIOR_SWEEPS = 4  # at the start, while the factors grow
_EARLIER_SHARE = 0.6  # of a warm start in the mean, for a pair whose ids have no new ratings
_LEAST_VARIANCE = 1e-4  # of biases, so that their prior is proper where they are all 0


class _Chain:
    """Each id's (bias, factors), and its part of the noise's precision."""

    def __init__(
        self, ratings: Csr, units: int, weights: Weights, prior: VectorPrior, tails: float
    ) -> None:
        rows, put = ratings.shape[0], weights.device.put
        self._weights, self._units, self.counts = weights, units, ratings.row_counts()
        self._ratings = weights.hold(ratings)
        self._diagonal = Pattern(put(np.arange(rows + 1)), put(positions(rows)))
        self._prior, self._noise = prior, NoisePrior(self.counts, tails)
        self.vectors, self.centres, self.sums, self._spare = (
            weights.zeros(rows, padded(units)) for _ in range(4)
        )
        weights.randomize(self.vectors, units, 0.1)
        self._offsets, self._losses = weights.zeros(rows), weights.device.zeros((rows,), np.float64)
        self.precisions = np.ones(rows)

    def state(self) -> list[FloatArray]:
        return [self.vectors, self.centres, self.sums, self.precisions, *self._prior.state()]

    def _design(self) -> tuple[FloatMatrix, FloatVector]:
        """The `design` and `offsets` of the `Evidence` for the other side's regressions."""
        roots = self._weights.put(np.sqrt(self.precisions))
        self._weights.device.spmm(self._diagonal, roots, self.vectors, self._spare)
        self._spare[:, 0], self._offsets[:] = roots, self.vectors[:, 0]
        return self._spare, self._offsets

    def draw(self, other: "_Chain", precision: float, draws: Draws, adapts: bool) -> FloatVector:
        """Returns each row's squared error, weighted by the other side's precisions."""
        weights, units = self._weights, self._units
        prior = self._prior.draw(self.vectors, draws, adapts, self.centres, self._spare)
        own = weights.put(precision * self.precisions)
        evidence = Evidence(*self._ratings, *other._design(), own)
        noise, results = draws.fill(self._spare, units), (self.centres, self.vectors, self._losses)
        overrelaxation = OVERRELAXATION * adapts
        weights.device.draw_vectors(evidence, prior, units, overrelaxation, noise, *results)
        return weights.device.get(self._losses)

    def draw_noise(self, losses: FloatVector, draws: Draws) -> None:
        self.precisions[:] = self._noise.draw(losses, draws.rng)


class Sampler:
    def __init__(
        self, data: TrainingData, weights: Weights, factors: int, rank: int, sweeps: int
    ) -> None:
        self._weights, self._scale, self._units = weights, data.scale, factors + 1
        self._burn_in = min(max(sweeps // 10, 2 * _FIXED_PRIOR_SWEEPS), sweeps // 2)
        by_user = data.ratings().converted(data.scale.standardise)
        matrices = by_user, by_user.transposed()
        baseline = fit_biases(by_user, data.item_counts, weights.device)
        tails = tail_weight(by_user.values)
        # α is Gamma(c, c). Heavy tails hold it near 1: fitting a few far ratings would raise it,
        # which would fit more of them.
        self._noise_count = 1 + 0.05 * tails * by_user.entries
        self.sides = []
        for side in Side:
            touched, features = matrices[side.other], data.feature_rows(side)
            shares = (data.counts(side) ** -0.5).astype(np.float32)
            groups = [touched.with_values(shares[touched.indices])]
            groups += [features.transposed()] if features else []
            variance = baseline[side].variance() + _LEAST_VARIANCE
            prior = VectorPrior(len(shares), self._units, groups, weights, variance, tails)
            self.sides.append(_Chain(matrices[side], self._units, weights, prior, tails))
        counts = [chain.counts for chain in self.sides]
        users, items = (np.zeros((len(each), rank), np.float32) for each in counts)
        roots = [((each / each.sum()) ** 0.5).astype(np.float32) for each in counts]
        self._mean = LowRankMean(users, items, (roots[Side.USER], roots[Side.ITEM]))
        self._variances = [np.zeros((2, len(each) + 1), np.float32) for each in counts]
        self._precision = np.array([1.5])  # α
        self._kept = np.zeros(2, np.int64)  # samples merged into the mean, and in the present run

    def _with_earlier(self, factors: MatrixPair, start: WarmStart) -> MatrixPair:
        """Moved towards the earlier fit's mean, as far as that had each id's ratings.

        A chain finds its way in a few sweeps, so it starts anew. What takes many is the mean.
        """
        sides = []
        for side, own in zip(Side, factors, strict=True):
            earlier = start.onto(f"{side}_factors", np.zeros_like(own), self._scale.spread**-0.5)
            weights = (_EARLIER_SHARE**0.5 * start.shares[side][:, None] ** 2).astype(np.float32)
            sides.append(np.hstack([own, earlier * weights, own * (-weights if side else weights)]))
        return self._mean.nearest(*sides)

    def state(self) -> State:
        own = self._mean.users, self._mean.items, self._precision, self._kept
        sides = (array for side in self.sides for array in side.state())
        return State(self._weights.device, [*own, *self._variances, *sides])

    def run_epoch(self, epoch: int) -> float:
        draws, keeps = Draws(self._weights, epoch), epoch >= self._burn_in
        with cpu.blas.one_blas_thread:  # so that the number of threads cannot change a bit
            for own, other in (self.sides, self.sides[::-1]):
                losses = own.draw(other, self._precision[0], draws, epoch >= _FIXED_PRIOR_SWEEPS)
                if keeps:  # earlier, what is not yet learned would be taken for noise
                    own.draw_noise(self._precision[0] * losses, draws)
                error, count = float(own.precisions @ losses), int(own.counts.sum())
                shape, rate = self._noise_count + count / 2, self._noise_count + error / 2
                self._precision[0] = draws.rng.gamma(shape) / rate
            if keeps:
                self._keep()
        return error / count

    def _keep(self) -> None:
        """Add this sample to the run, and merge a full run into the mean."""
        for side in self.sides:
            self._weights.device.add(side.sums, side.centres, side.sums)
        self._kept[1] += 1
        if self._kept[1] == _RUN_LENGTH:
            factors, variances = self._merged()
            held = self._mean.users, self._mean.items, *self._variances
            for array, value in zip(held, (*factors, *variances), strict=True):
                array[:] = value
            self._kept[:] = self._kept.sum(), 0
            for side in self.sides:
                side.sums[:] = 0

    def _host(self, array: FloatMatrix) -> FloatMatrix:
        return self._weights.device.get(array)[:, : self._units].astype(np.float32, copy=False)

    def _merged(self) -> tuple[MatrixPair, list[FloatMatrix]]:
        """The mean's factors and variances with the present run; in the burn-in, the sample's."""
        merged, run = map(int, self._kept)
        if merged and not run:
            return (self._mean.users, self._mean.items), self._variances
        share = run / (merged + run) if run else 1.0
        users, items = (
            self._host(side.sums) / run if run else self._host(side.centres) for side in self.sides
        )
        # As (b_u, 1, p_u) and (1, b_i, q_i), their dot product is the whole score.
        users, items = np.insert(users, 1, 1, axis=1), np.insert(items, 0, 1, axis=1)
        factors = self._mean.including(users, items, share)
        variances = [
            old + share * (self._present_variances(side) - old)
            for side, old in zip(Side, self._variances, strict=True)
        ]
        return factors, variances

    def _present_variances(self, side: Side) -> FloatMatrix:
        """Each id's noise variance and posterior variance (doubt), and then an unknown id's."""
        own, other = self.sides[side], self.sides[side.other]
        roots = self._mean.weights[side.other]
        design = self._host(other.vectors) * roots[:, None]
        design[:, 0] = roots
        gram, vectors = design.T @ design, self._host(own.vectors)
        gaps, spread = vectors - self._host(own.centres), vectors - vectors.mean(axis=0)
        doubts = np.einsum("ij,ij->i", gaps @ gram, gaps)
        unknown = np.sum(spread.T @ spread * gram) / len(vectors)
        noise = 1 / own.precisions / (1 if side == Side.ITEM else self._precision[0])
        return np.array([np.append(noise, noise.mean()), np.append(doubts, unknown)], np.float32)

    def learned(self) -> Arrays:
        with cpu.blas.one_blas_thread:
            factors, variances = self._merged()
            if start := self._weights.start:
                factors = self._with_earlier(factors, start)
        varies = np.float32(self._scale.low < self._scale.high)
        arrays = {}
        for side in Side:
            arrays[f"{side}_factors"] = factors[side] * varies * np.float32(self._scale.spread**0.5)
            arrays[f"{side}_noise"], arrays[f"{side}_doubt"] = variances[side] * varies
        return arrays
