"""Stochastic gradient steps of a matrix factorisation, one rating at a time, on a grid of blocks.

Users and items are each cut into `size` ranges, a power of two. In round r, user range a meets
item range a XOR r, so the blocks of a round share no row, and every row meets its blocks in the
order of the rounds. Any execution that keeps that order gives the same bits. The high bits of a
and r form the same schedule over coarser blocks, which is what a thread, or a machine, works on.
"""

from typing import Any

import numpy as np

from fastrec.kernels.cpu.rows import apply_rule, prefetch_row
from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.runtime.threads import claimed, finish, wait_for
from fastrec.kernels.cpu.scalar import linked, uniform
from fastrec.kernels.cpu.simd import load, narrow, total
from fastrec.kernels.layout import LANES, Array, Factors, Grid, Link, Optimizer, Rule

_SGD = Rule.SGD.value
_STREAMS = 4


@kernel
def fill_grid(
    indptr: Array, items: Array, values: Array, users: Array, ranges: Array, row: int, grid: Grid
) -> None:
    """Sort the ratings of users[0]:users[1], which are all of `items`, by the items' `ranges`."""
    starts, offset = grid.starts[row], indptr[users[0]]
    for item in items:
        starts[np.uint32(ranges[np.uint32(item)]) + 1] += 1
    # Each block's cursor is kept one place on, where it ends up as the next block's start.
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
    prior: Array | None,
    row: int,
    start: int,
    value: Any,
    gradient: Any,
    penalty: Any,
    rate: Any,
    rule: int,
    epsilon: Any,
) -> None:
    if prior is None:
        gradient += value * penalty
    else:
        gradient += (value - load(prior, min(row, len(prior) - 1), start, value)) * penalty
    apply_rule(side.parameter, row, start, value, gradient, rule, rate, epsilon)


@inline
def step_rating(
    users: Factors,
    items: Factors,
    user_prior: Array | None,
    item_prior: Array | None,
    user: int,
    item: int,
    rating: Any,
    link: Link | None,
    rule: int,
    rate: Any,
    epsilon: Any,
) -> Any:
    """Step a user's and an item's vector by the gradient of one rating. Returns its error."""
    left, right = users.parameter, items.parameter
    zero = narrow(left.value)
    first_p, first_q = load(left.value, user, 0, zero), load(right.value, item, 0, zero)
    products = first_p * first_q
    for start in range(LANES, left.value.shape[1], LANES):
        products += load(left.value, user, start, zero) * load(right.value, item, start, zero)
    if link is None:
        error = total(products) - rating
        pull = error + error
    else:
        prediction, slope = linked(link, total(products))
        error = prediction - rating
        pull = (error + error) * slope

    # Biases, with their own penalty and rate, are in the first tile. The rest is like its end.
    user_share, item_share = users.shares[np.uint32(user)], items.shares[np.uint32(item)]
    penalty = load(left.penalty, 0, 0, zero) * user_share + users.each
    rate_multiplier = load(left.rate_multiplier, 0, 0, zero) * rate
    _step_tile(
        users, user_prior, user, 0, first_p, first_q * pull, penalty, rate_multiplier, rule, epsilon
    )
    penalty = load(right.penalty, 0, 0, zero) * item_share + items.each
    rate_multiplier = load(right.rate_multiplier, 0, 0, zero) * rate
    _step_tile(
        items, item_prior, item, 0, first_q, first_p * pull, penalty, rate_multiplier, rule, epsilon
    )
    user_penalty = left.penalty[0, LANES - 1] * user_share + users.each
    item_penalty = right.penalty[0, LANES - 1] * item_share + items.each
    for start in range(LANES, left.value.shape[1], LANES):
        p, q = load(left.value, user, start, zero), load(right.value, item, start, zero)
        _step_tile(users, user_prior, user, start, p, q * pull, user_penalty, rate, rule, epsilon)
        _step_tile(items, item_prior, item, start, q, p * pull, item_penalty, rate, rule, epsilon)
    return error


@inline
def _deinterleave(code: int, bits: int) -> tuple[int, int]:
    """A round and a user range in Z order, which keeps rows in cache at every level."""
    turn = user_range = 0
    for bit in range(bits):
        user_range |= (code >> bit) & (1 << bit)
        turn |= (code >> (bit + 1)) & (1 << bit)
    return turn, user_range


@kernel
def step_blocks(
    queue: Array,
    progress: Array,
    grid: Grid,
    users: Factors,
    items: Factors,
    user_prior: Array | None,
    item_prior: Array | None,
    link: Link | None,
    optimizer: Optimizer,
    plain: bool | None,
    seed: int,
    losses: Array,
) -> None:
    """A task is a coarse block. `progress` counts the rounds of each coarse user and item range."""
    size, coarse = len(grid.starts), progress.shape[1]
    fine, bits = size // coarse, 0
    while 1 << bits < fine:
        bits += 1
    step = optimizer.step[0]
    rate, epsilon = optimizer.rates[step, 0], optimizer.rates[step, 1]
    shift = int(uniform(seed, step, 0) * size)  # another order of the rounds in each epoch
    rule = optimizer.rule if plain is None else _SGD
    # With few ratings to a row, rows are seldom in cache. Otherwise prefetching only costs.
    sparse = len(grid.values) < 30 * (len(users.shares) + len(items.shares))
    for task in claimed(queue):
        coarse_turn, coarse_users = divmod(task, coarse)
        coarse_items = coarse_users ^ coarse_turn ^ (shift // fine)
        wait_for(progress, 0, coarse_users, coarse_turn)
        wait_for(progress, 1, coarse_items, coarse_turn)
        for code in range(fine * fine):
            turn, row = _deinterleave(code, bits)
            row += coarse_users * fine
            column = row ^ (coarse_turn * fine + turn) ^ shift
            first, stop = grid.starts[row, column], grid.starts[row, column + 1]
            # One user's ratings wait for each other, so several parts of the block take turns.
            stride, loss, entry, wraps = (stop - first) // _STREAMS + 1, rate - rate, first, first
            for _ in range(first, stop):
                at = np.uint64(entry)
                if sparse:
                    ahead = min(entry + 2, stop - 1)
                    prefetch_row(users.parameter.value, grid.users[ahead])
                    prefetch_row(items.parameter.value, grid.items[ahead])
                error = step_rating(
                    users,
                    items,
                    user_prior,
                    item_prior,
                    grid.users[at],
                    grid.items[at],
                    grid.values[at],
                    link,
                    rule,
                    rate,
                    epsilon,
                )
                loss += error * error
                entry += stride
                if entry >= stop:
                    entry = wraps = wraps + 1
            losses[row * size + column] = loss
        finish(progress, 0, coarse_users)
        finish(progress, 1, coarse_items)
