"""A slow and obvious NumPy twin of each kernel."""

import numpy as np

from fastrec.kernels.layout import Activation, Rule

FUNCTIONS = {
    Activation.IDENTITY: (lambda x: x, np.ones_like),
    Activation.SIGMOID: (lambda x: (1 + np.tanh(x / 2)) / 2, lambda x: 0.25 / np.cosh(x / 2) ** 2),
    Activation.TANH: (np.tanh, lambda x: 1 / np.cosh(x) ** 2),
    Activation.RELU: (lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0)),
}


def entry_rows(pattern):
    return np.repeat(np.arange(len(pattern.indptr) - 1), np.diff(pattern.indptr))


def dense(pattern, values, columns):
    matrix = np.zeros((len(pattern.indptr) - 1, columns))
    matrix[entry_rows(pattern), pattern.indices] = values
    return matrix


def linked(link, scores):
    function, slope = FUNCTIONS[link.kind]
    inner = link.centre + link.stretch * scores
    return link.origin + link.gain * function(inner), link.gain * link.stretch * slope(inner)


def reconstruct(pattern, targets, codes, weights):
    rows, columns = entry_rows(pattern), pattern.indices
    scores = targets.row_offsets[:, None] + targets.column_offsets + codes @ weights.T
    predictions, slopes = linked(targets.link, scores[rows, columns])
    errors = predictions - targets.values
    gradient = dense(pattern, 2 * errors * slopes, len(weights)) @ weights
    return 2 * errors * slopes, gradient, np.bincount(rows, errors**2, len(codes))


def pull(rows, vectors, strength, nearness, mapped):
    gaps, priors, losses = mapped - vectors[rows], 0 * vectors, np.zeros(len(vectors))
    priors[rows], losses[rows] = nearness[rows] * mapped, np.sum(strength * gaps**2, axis=1)
    return 2 * strength * gaps, priors, losses


def step(rule, value, mean, variance, gradient, rate, number):
    """Textbook SGD and Adam at step `number`, from 1. Returns value, mean and variance."""
    if rule == Rule.SGD:
        return value - rate * gradient, mean, variance
    if rule == Rule.RECORD:
        return value, mean + gradient, variance
    mean, variance = 0.9 * mean + 0.1 * gradient, 0.99 * variance + 0.01 * gradient**2
    direction = mean / (1 - 0.9**number) / (np.sqrt(variance / (1 - 0.99**number)) + 1e-8)
    return value - rate * direction, mean, variance


def uniform(seed, stream, position):
    def mix(bits):
        bits %= 2**64
        bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
        return bits ^ bits >> 31

    golden = 0x9E3779B97F4A7C15
    return (mix(mix(mix(seed + golden) + stream * golden) + position * golden) >> 40) / 2**24


def bias_sweep(pattern, values, penalty, column_biases):
    rows, count = entry_rows(pattern), len(pattern.indptr) - 1
    sums = np.bincount(rows, values - column_biases[pattern.indices], count)
    row_biases = sums / (np.diff(pattern.indptr) + penalty)
    left = values - row_biases[rows]
    return row_biases, np.bincount(pattern.indices, left, len(column_biases)), np.sum(left**2)


def block_order(grid, seed, step):
    """The ratings' positions: round by round, and within a block in four parts that take turns."""
    size = len(grid.starts)
    shift = int(uniform(seed, step, 0) * size)
    for turn in range(size):
        for row in range(size):
            column = row ^ turn ^ shift
            block = range(*grid.starts[row, column : column + 2])
            stride = len(block) // 4 + 1
            for first in range(stride):
                yield from block[first::stride]


def step_ratings(grid, sides, priors, link, rule, rate, seed, number):
    """Changes the parameters of `sides` in place, and returns the squared error."""
    loss = 0.0
    for entry in block_order(grid, seed, number):
        rows = grid.users[entry], grid.items[entry]
        vectors = [side.parameter.value[row].copy() for side, row in zip(sides, rows, strict=True)]
        prediction, slope = linked(link, vectors[0] @ vectors[1])
        error = prediction - grid.values[entry]
        loss += error**2
        for own, (side, row) in enumerate(zip(sides, rows, strict=True)):
            value, mean, variance, penalty, pace = side.parameter
            prior = 0 if priors is None else priors[own][row % len(priors[own])]
            gradient = 2 * error * slope * vectors[1 - own]
            gradient += (penalty[0] * side.shares[row] + side.each) * (vectors[own] - prior)
            if rule == Rule.SGD:
                value[row] -= rate * pace[0] * gradient
            else:  # at an infinite step number, Adam has no bias corrections
                state = value[row], mean[row], variance[row], gradient, rate * pace[0], np.inf
                value[row], mean[row], variance[row] = step(rule, *state)
    return loss
