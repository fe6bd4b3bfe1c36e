"""The re-ranker's network, with its hand-written backward pass. It runs on the host.

score = relu(x W + b) · v + x · d        L = -Σ_users mean_relevant log softmax(score)
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from fastrec.data.csr import offsets
from fastrec.devices import open_device
from fastrec.kernels.device import Device
from fastrec.kernels.layout import (
    LANES,
    Activation,
    FloatArray,
    FloatMatrix,
    FloatVector,
    Mask,
    Offsets,
    Rule,
    pad,
    padded,
)
from fastrec.models.shrinking import lower_bound
from fastrec.training.loop import Arrays
from fastrec.training.parameters import Part, Weights, decay

_RATE, _WARM_UP, _REG = 0.01, 0.1, 1e-3
_BATCH_USERS, _PASSES, _MOST_STEPS = 64, 12, 700
_CHECKS = 12  # of the held-out users during a fit


class Examples(NamedTuple):
    """Some users' candidates, one user after the other. Each user has a relevant one."""

    counts: Offsets  # of each user's candidates
    inputs: FloatMatrix  # (candidates, signals), padded
    is_relevant: Mask

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def of_users(self, users: Offsets) -> Self:
        counts = self.counts[users]
        rows = np.arange(counts.sum()) + (
            offsets(self.counts)[users] - offsets(counts)[:-1]
        ).repeat(counts)
        return type(self)(counts, self.inputs[rows], self.is_relevant[rows])


class Layers(NamedTuple):
    """W, b, v and d, padded. The last two are first columns."""

    weights1: FloatMatrix
    bias1: FloatMatrix
    weights2: FloatMatrix
    direct_weights: FloatMatrix
    units: int

    @classmethod
    def of(cls, arrays: Mapping[str, FloatArray], dtype: type[np.floating]) -> Self:
        """From `Network`'s public arrays."""
        inputs, units = arrays["weights1"].shape

        def placed(matrix: FloatMatrix, rows: int, width: int) -> FloatMatrix:
            return pad(np.pad(matrix, ((0, rows - len(matrix)), (0, 0))), dtype, width)

        return cls(
            placed(arrays["weights1"], padded(inputs), units + 1),
            placed(arrays["bias1"][None], 1, units + 1),
            placed(arrays["weights2"][:, None], padded(units + 1), 1),
            placed(arrays["direct_weights"][:, None], padded(inputs), 1),
            units,
        )

    def forward(self, device: Device, inputs: FloatMatrix) -> tuple[FloatMatrix, FloatVector]:
        """The hidden layer, and the scores."""
        widths = self.weights1.shape[1], LANES, LANES
        hidden, deep, direct = (np.empty((len(inputs), width), inputs.dtype) for width in widths)
        device.matmul(inputs, self.weights1, hidden)
        device.activate(Activation.RELU, hidden, self.bias1, self.units)
        device.matmul(hidden, self.weights2, deep)
        device.matmul(inputs, self.direct_weights, direct)
        return hidden, deep[:, 0] + direct[:, 0]


def cross_entropy(scores: FloatVector, examples: Examples) -> tuple[FloatVector, FloatVector]:
    """Each user's loss, and its gradient for the scores."""
    counts, firsts = examples.counts, offsets(examples.counts)[:-1]
    shifted = scores - np.maximum.reduceat(scores, firsts).repeat(counts)
    powers = np.exp(shifted)
    totals = np.add.reduceat(powers, firsts)
    targets = examples.is_relevant / np.add.reduceat(
        examples.is_relevant, firsts, dtype=scores.dtype
    ).repeat(counts)
    losses = np.log(totals) - np.add.reduceat(targets * shifted, firsts)
    return losses, powers / totals.repeat(counts) - targets


class Network:
    """One fit. It starts as the weighted sum of its inputs by `start`."""

    def __init__(self, weights: Weights, start: FloatVector, units: int, steps: int) -> None:
        self._weights, inputs, reg = weights, len(start), _REG
        self._parameters = (
            weights.add(padded(inputs), units + 1, reg),
            weights.add(1, units + 1),
            weights.add(padded(units + 1), 1, reg),
            weights.add(padded(inputs), 1, reg),
        )
        parts: list[Part] = [
            np.s_[:inputs, :units],
            np.s_[0, :units],
            np.s_[:units, 0],
            np.s_[:inputs, 0],
        ]
        for name, parameter, part in zip(Layers._fields, self._parameters, parts, strict=False):
            weights.publish(name, parameter, part)
        first, bias, second, direct = (each.value for each in self._parameters)
        self.layers = Layers(first, bias, second, direct, units)
        weights.randomize(first[:inputs], units, inputs**-0.5)
        direct[:inputs, 0] = start
        weights.plan(decay(_RATE, steps, _WARM_UP))

    def step(self, batch: Examples) -> float:
        """Steps every parameter, and returns the users' mean loss with the L2 terms."""
        weights, layers, inputs = self._weights, self.layers, batch.inputs
        device, penalty = weights.device, sum(map(weights.penalty, self._parameters))
        hidden, scores = layers.forward(device, inputs)
        losses, by_score = cross_entropy(scores, batch)
        output, below = weights.zeros(len(inputs), LANES), np.empty_like(hidden)
        output[:, 0] = by_score / len(losses)
        first, bias, second, direct = gradients = [
            np.empty_like(each.value) for each in self._parameters
        ]
        device.matmul(hidden.T, output, second)
        second[layers.units :] = 0  # a constant would not change the softmax
        device.matmul(inputs.T, output, direct)
        device.matmul(output, layers.weights2.T, below)
        device.activate_backward(Activation.RELU, hidden, below, layers.units)
        device.column_sums(below, bias)
        device.matmul(inputs.T, below, first)
        for gradient, parameter in zip(gradients, self._parameters, strict=True):
            device.update(gradient, 1.0, parameter, weights.optimizer)
        device.advance(weights.optimizer)
        return float(losses.mean()) + penalty


def gains(scores: FloatVector, examples: Examples) -> FloatVector:
    """Each user's nDCG among their candidates."""
    users = np.arange(len(examples.counts)).repeat(examples.counts)
    ranks = np.arange(len(users)) - offsets(examples.counts)[users]
    is_hit, discounts = examples.is_relevant[np.lexsort((-scores, users))], 1 / np.log2(ranks + 2)
    best = np.bincount(users, discounts * (ranks < np.bincount(users, is_hit)[users]))
    found: FloatVector = np.bincount(users, discounts * is_hit) / best
    return found


def trained(
    parts: Sequence[Examples],
    start: FloatVector,
    units: int,
    seed: int,
    threads: int | None,
    rival: int | None,
) -> tuple[Arrays, list[float]]:
    """The arrays with the lowest loss on a part of the users, who are held out, and those losses.

    If the network does not clearly beat the order by the input `rival`, it gives way to that.
    """
    rng, count = np.random.default_rng(seed), sum(len(part.counts) for part in parts)
    held = min(count // 5, 1000)
    batches = -(-(count - held) // _BATCH_USERS)
    steps = min(max(_PASSES * batches, 5 * _CHECKS), _MOST_STEPS)
    weights = Weights(device := open_device("cpu", threads), np.float32, Rule.ADAM, seed)
    network, losses = Network(weights, start, units, steps), list[float]()
    best = first = weights.values()
    if not held:
        return best, losses
    examples, order = Examples.joined(parts), rng.permutation(count)
    checks = examples.of_users(order[:held])
    groups = [examples.of_users(users) for users in np.array_split(order[held:], batches)]
    turns = np.concatenate([rng.permutation(batches) for _ in range(steps // batches + 1)])[:steps]
    for stretch in [turns[:0], *np.array_split(turns, _CHECKS)]:
        for turn in stretch:
            network.step(groups[turn])
        scores = network.layers.forward(device, checks.inputs)[1]
        losses.append(float(cross_entropy(scores, checks)[0].mean()))
        if losses[-1] == min(losses):
            best, best_scores = weights.values(), scores
    if (
        rival is not None
        and lower_bound(gains(best_scores, checks) - gains(checks.inputs[:, rival], checks)) <= 0
    ):
        best = first | {"direct_weights": np.float32(1e-3) * start}
        best["direct_weights"][rival] = 1
    return best, losses
