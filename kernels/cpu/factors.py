"""Stochastic gradient steps of a matrix factorisation, one rating at a time, on a grid of blocks.

Users and items are each cut into `size` ranges, a power of two. In round r, user range a meets
item range a XOR r, so the blocks of a round share no row, and every row meets its blocks in the
order of the rounds. Any execution that keeps that order gives the same bits. The high bits of a
and r form the same schedule over coarser blocks, which is what a thread, or a machine, works on.
"""

import numpy as np

from fastrec.kernels.cpu.rows import apply_rule, prefetch_row
from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.runtime.threads import Queue, claimed, finish, wait_for
from fastrec.kernels.cpu.scalar import linked, uniform
from fastrec.kernels.cpu.simd import Vector, load, narrow, store, total
from fastrec.kernels.layout import (
    LANES,
    Counters,
    Factors,
    FloatMatrix,
    FloatVector,
    Grid,
    Indices,
    Integers,
    Link,
    Offsets,
    Optimizer,
    Rule,
)

_SGD = Rule.SGD.value
_STREAMS = 4  # parts of a block whose ratings are interleaved


@kernel
def fill_grid(
    indptr: Offsets,
    items: Indices,
    values: FloatVector,
    users: Integers,
    ranges: Indices,
    row: int,
    grid: Grid,
) -> None:
    """Sort the ratings of users[0]:users[1], which are all of `items`, by the items' `ranges`."""
    starts, offset = grid.starts[row], indptr[users[0]]
    for item in items:
        starts[np.uint32(ranges[np.uint32(item)]) + 1] += 1
    # Block b's cursor is starts[b + 1], so that it ends up as the next block's start.
    starts[0] = first = offset
    for block in range(1, len(starts)):
        starts[block], first = first, first + starts[block]
    for user in range(users[0], users[1]):
        for entry in range(indptr[user] - offset, indptr[user + 1] - offset):
            item = items[np.uint64(entry)]
            cursor = np.uint32(ranges[np.uint32(item)]) + 1
            place = np.uint64(starts[cursor])
            starts[cursor] += 1
            grid.users[place], grid.items[place] = user, item
            grid.values[place] = values[np.uint64(entry)]


@inline
def _step_tile(
    side: Factors,
    prior: FloatMatrix | None,
    row: int,
    start: int,
    value: Vector,
    other: Vector,
    scale: float,
    penalty: Vector | float,
    rate: Vector | float,
    rule: int,
    epsilon: float,
) -> None:
    """The gradient is `other` times `scale`, and the penalty's pull towards the prior."""
    gap = value if prior is None else value - load(prior, min(row, len(prior) - 1), start, value)
    if rule == _SGD:  # two multiply-adds, since the products of single numbers leave the loop
        moved = value - gap * (penalty * rate)
        store(side.parameter.value, row, start, moved - other * (rate * scale))
    else:
        gradient = other * scale + gap * penalty
        apply_rule(side.parameter, row, start, value, gradient, rule, rate, epsilon)


@inline
def step_rating(
    users: Factors,
    items: Factors,
    user_prior: FloatMatrix | None,
    item_prior: FloatMatrix | None,
    user: int,
    item: int,
    rating: float,
    link: Link | None,
    rule: int,
    rate: float,
    epsilon: float,
) -> float:
    """Step a user's and an item's vector by the gradient of one rating. Returns its error."""
    left, right = users.parameter, items.parameter
    zero = narrow(left.value)
    first_p, first_q = load(left.value, user, 0, zero), load(right.value, item, 0, zero)
    products = first_p * first_q
    for start in range(LANES, left.value.shape[1], LANES):
        products += load(left.value, user, start, zero) * load(right.value, item, start, zero)
    if link is None:
        error = total(products) - rating
        scale = error + error
    else:
        prediction, slope = linked(link, total(products))
        error = prediction - rating
        scale = (error + error) * slope

    # The first tile holds the biases, so its penalty and rate differ by column. All later columns
    # have those of its last one.
    user_share, item_share = users.shares[np.uint32(user)], items.shares[np.uint32(item)]
    penalty = load(left.penalty, 0, 0, zero) * user_share + users.each
    rates = load(left.rate_multiplier, 0, 0, zero) * rate
    _step_tile(users, user_prior, user, 0, first_p, first_q, scale, penalty, rates, rule, epsilon)
    penalty = load(right.penalty, 0, 0, zero) * item_share + items.each
    rates = load(right.rate_multiplier, 0, 0, zero) * rate
    _step_tile(items, item_prior, item, 0, first_q, first_p, scale, penalty, rates, rule, epsilon)
    user_penalty = left.penalty[0, LANES - 1] * user_share + users.each
    item_penalty = right.penalty[0, LANES - 1] * item_share + items.each
    for start in range(LANES, left.value.shape[1], LANES):
        p, q = load(left.value, user, start, zero), load(right.value, item, start, zero)
        _step_tile(users, user_prior, user, start, p, q, scale, user_penalty, rate, rule, epsilon)
        _step_tile(items, item_prior, item, start, q, p, scale, item_penalty, rate, rule, epsilon)
    return error


@inline
def _deinterleave(code: int, bits: int) -> tuple[int, int]:
    """A round and a user range in Z order, which keeps rows in cache at every level."""
    round_number = user_range = 0
    for bit in range(bits):
        user_range |= (code >> bit) & (1 << bit)
        round_number |= (code >> (bit + 1)) & (1 << bit)
    return round_number, user_range


@kernel
def step_blocks(
    queue: Queue,
    progress: Counters,
    grid: Grid,
    users: Factors,
    items: Factors,
    user_prior: FloatMatrix | None,
    item_prior: FloatMatrix | None,
    link: Link | None,
    optimizer: Optimizer,
    sgd_only: bool | None,
    seed: int,
    losses: FloatVector,
) -> None:
    """A task is a coarse block. `progress` counts the rounds of each coarse user and item range."""
    size, coarse = len(grid.starts), progress.shape[1]
    fine, bits = size // coarse, 0
    while 1 << bits < fine:
        bits += 1
    step = optimizer.step[0]
    rate, epsilon = optimizer.rates[step, 0], optimizer.rates[step, 1]
    shift = int(uniform(seed, step, 0) * size)  # another order of the rounds in each epoch
    rule = optimizer.rule if sgd_only is None else _SGD
    # With few ratings to a row, rows are seldom in cache. Otherwise prefetching only costs.
    prefetches = len(grid.values) < 30 * (len(users.shares) + len(items.shares))
    for task in claimed(queue):
        coarse_round, coarse_users = divmod(task, coarse)
        coarse_items = coarse_users ^ coarse_round ^ (shift // fine)
        wait_for(progress, 0, coarse_users, coarse_round)
        wait_for(progress, 1, coarse_items, coarse_round)
        for code in range(fine * fine):
            fine_round, row = _deinterleave(code, bits)
            row += coarse_users * fine
            column = row ^ (coarse_round * fine + fine_round) ^ shift
            first, stop = grid.starts[row, column], grid.starts[row, column + 1]
            # Each step on a user depends on the one before, so interleave distant ratings.
            stride, loss, entry, restart = (stop - first) // _STREAMS + 1, rate - rate, first, first
            for _ in range(first, stop):
                at = np.uint64(entry)
                if prefetches:
                    ahead = min(entry + 2, stop - 1)
                    prefetch_row(users.parameter.value, grid.users[ahead])
                    prefetch_row(items.parameter.value, grid.items[ahead])
                user, item, rating = grid.users[at], grid.items[at], grid.values[at]
                error = step_rating(
                    users,
                    items,
                    user_prior,
                    item_prior,
                    user,
                    item,
                    rating,
                    link,
                    rule,
                    rate,
                    epsilon,
                )
                loss += error * error
                entry += stride
                if entry >= stop:
                    entry = restart = restart + 1
            losses[row * size + column] = loss
        finish(progress, 0, coarse_users)
        finish(progress, 1, coarse_items)
