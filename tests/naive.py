"""A slow and obvious NumPy twin of each kernel."""

import itertools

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


def coupling_loss(rows, vectors, strength, nearness, mapped):
    gaps, priors, losses = mapped - vectors[rows], 0 * vectors, np.zeros(len(vectors))
    priors[rows], losses[rows] = nearness[rows] * mapped, np.sum(strength * gaps**2, axis=1)
    return 2 * strength * gaps, priors, losses


def top_items(link, products, offsets, seen, n, floor=-np.inf):
    scores = linked(link, products)[0]
    scores = scores + np.where(scores >= floor, offsets, np.minimum(offsets, 0))
    scores[entry_rows(seen), seen.indices] = -np.inf
    items = np.argsort(-scores, axis=1, kind="stable")[:, :n]
    scores = np.take_along_axis(scores, items, axis=1)
    return np.where(scores > -np.inf, items, -1), scores


def step(rule, value, mean, variance, gradient, rate, number):
    """Each rule at step `number`, from 1. Returns value, mean and variance."""
    if rule == Rule.SGD:
        return value - rate * gradient, mean, variance
    if rule == Rule.RECORD:
        return value, mean + gradient, variance
    squares = gradient**2 if rule == Rule.ADAM else np.mean(gradient**2, axis=1, keepdims=True)
    variance = 0.99 * variance + 0.01 * squares
    mean = 0.9 * mean + 0.1 * (1 if rule == Rule.ROW_RMSPROP else gradient)
    first = mean * gradient if rule == Rule.ROW_RMSPROP else mean
    direction = first / (1 - 0.9**number) / (np.sqrt(variance / (1 - 0.99**number)) + 1e-8)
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


def block_order(grid, draw):
    """The CPU's: round by round, and within a block in four parts that take turns."""
    size = len(grid.starts)
    for turn, row in np.ndindex(size, size):
        column = row ^ turn ^ int(draw * size)
        block = range(*grid.starts[row, column : column + 2])
        stride = len(block) // 4 + 1
        for at in (at for first in range(stride) for at in block[first::stride]):
            yield [(grid.users[at], grid.items[at], grid.values[at])]


def turn_order(matrix, size, draw):
    """The GPU's: a whole round of the grid at once."""
    ids = matrix.entry_rows(), matrix.indices
    users, items = (np.searchsorted(np.sort(side), side) * size // len(side) for side in ids)
    for turn in range(size):
        wanted = users ^ items == turn ^ int(draw * size)
        yield list(zip(ids[0][wanted], ids[1][wanted], matrix.values[wanted], strict=True))


def step_ratings(groups, sides, priors, link, rule, rate):
    """Through a group of ratings, each side steps against the other as it was before the group."""
    loss = 0.0
    for group in groups:
        before = [side.parameter.value.copy() for side in sides]
        for own, (*rows, rating) in itertools.product((0, 1), group):
            side, row, other = sides[own], rows[own], before[1 - own][rows[1 - own]]
            prediction, slope = linked(link, side.parameter.value[row] @ other)
            error = prediction - rating
            loss += error**2 * (own == 0)
            value, mean, variance, penalty, rate_multiplier = side.parameter
            prior = 0 if priors is None else priors[own][row % len(priors[own])]
            gradient = 2 * error * slope * other
            gradient += (penalty[0] * side.shares[row] + side.each) * (value[row] - prior)
            if rule == Rule.SGD:
                value[row] -= rate * rate_multiplier[0] * gradient
            else:  # at an infinite step number, Adam has no bias corrections
                state = (
                    value[row],
                    mean[row],
                    variance[row],
                    gradient,
                    rate * rate_multiplier[0],
                    np.inf,
                )
                value[row], mean[row], variance[row] = step(rule, *state)
    return loss


def gaussian(uniforms):
    """From pairs of uniform draws."""
    return np.sqrt(-2 * np.log(1 - uniforms[..., 0])) * np.sin(np.pi * (uniforms[..., 1] - 0.5))


def draw_vectors(evidence, precision, units, overrelaxation, noise, centres, draws):
    centres, draws, losses = centres.astype(float), draws.astype(float), np.zeros(len(draws))
    for row, part in enumerate(
        itertools.starmap(slice, itertools.pairwise(evidence.pattern.indptr))
    ):
        others, weight = evidence.pattern.indices[part], evidence.weights[row]
        design = evidence.design[others, :units].astype(float)
        targets = (evidence.values[part] - evidence.offsets[others]) * design[:, 0]
        system = precision[:units, :units] + weight * design.T @ design
        mean = np.linalg.solve(system, centres[row, :units] + weight * design.T @ targets)
        fresh = np.linalg.solve(np.linalg.cholesky(system).T, noise[row, :units])
        draws[row, :units] = (
            mean
            - overrelaxation * (draws[row, :units] - mean)
            + (1 - overrelaxation**2) ** 0.5 * fresh
        )
        centres[row, :units] = mean
        losses[row] = np.sum((design @ draws[row, :units] - targets) ** 2)
    return centres, draws, losses


def draw_slopes(features, penalties, noise, slopes, residuals, leaning):
    slopes, targets = slopes.astype(float), residuals + features.T @ slopes
    for number, feature in enumerate(features):
        old, slopes[number], precision = slopes[number].copy(), 0, penalties[0] + feature @ feature
        centre = feature @ (targets - features.T @ slopes) / precision
        deviation = noise[number] * np.sqrt((1 - leaning**2) / precision)
        slopes[number] = centre + leaning * (centre - old) + deviation
    return slopes, targets - features.T @ slopes


def preferences(data):
    """The ranking targets of ratings from 1 to 5, with 0 for an unrated pair."""
    matrix = np.zeros(data.shape)
    matrix[data.user_codes, data.item_codes] = data.values / 5 - 0.3 * ((5 - data.values) / 4) ** 4
    return matrix


def solve_rows(problems, steps, start):
    """Conjugate gradients give the minimum over a Krylov space, which is solved for directly."""
    (indptr, indices), targets, gain, others, diagonal, penalties, pull = problems
    ends, losses = np.zeros(start.shape), np.zeros(len(start))
    for row, x in enumerate(start.astype(np.float64)):
        own = slice(*indptr[row : row + 2])
        design, stiffness = (
            float(gain) * others[indices[own]].astype(float),
            diagonal + penalties[row],
        )
        errors, hessian = design @ x - targets[own], 2 * design.T @ design + np.diag(stiffness)
        gradient = 2 * errors @ design + stiffness * x + (pull[row] if len(pull) else 0)
        space = [gradient / stiffness]
        while len(space) < steps:
            space.append(hessian @ space[-1] / stiffness)
        basis = np.linalg.qr(np.transpose(space))[0]
        step = basis @ np.linalg.solve(basis.T @ hessian @ basis, basis.T @ gradient)
        ends[row], losses[row] = x - step if steps else gradient, errors @ errors
    return ends, losses


def item_graph(data, activity_damping, popularity_damping):
    """The preferences, G, and what turns a filter of G into weights."""
    matrix = preferences(data)
    activity, counts = (matrix != 0).sum(axis=1), (matrix != 0).sum(axis=0)
    penalties = 0.7 + 0.07 * counts
    scaled = matrix.clip(0) * activity[:, None] ** (-activity_damping / 2) * penalties**-0.5
    scales = counts**popularity_damping * penalties**-0.5
    return matrix, scaled.T @ scaled, scales[:, None] / scales


def is_among_largest(matrix, count):
    """Of its row's positive entries off the diagonal."""
    matrix = matrix * (1 - np.eye(len(matrix)))
    return (np.argsort(np.argsort(-matrix, kind="stable")) < count) & (matrix > 0)


def transitions(users, items, window, count):
    gaps, counts = np.arange(len(users)) - np.arange(len(users))[:, None], np.zeros((count, count))
    first, second = np.nonzero((users[:, None] == users) & (abs(gaps) <= len(window) // 2))
    np.add.at(counts, (items[first], items[second]), window[gaps[first, second] + len(window) // 2])
    return counts
