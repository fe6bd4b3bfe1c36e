"""Seeded ratings with a known structure, for the demo, the tests and the benchmarks."""

import numpy as np

from fastrec.data.ratings import Ratings
from fastrec.errors import SettingError
from fastrec.io.convert import as_ratings
from fastrec.kernels.layout import Integers

_CHUNK = 1 << 20


def _long_tailed_pairs(rng: np.random.Generator, users: int, items: int, count: int) -> Integers:
    """Distinct pairs, each as `user * items + item`, in random order."""
    activity, popularity = rng.lognormal(0, 0.9, users), rng.lognormal(0, 1.2, items)
    pairs = np.empty(0, np.int64)
    while len(pairs) < count:
        draws = count - len(pairs) + count // 4
        drawn_users = np.repeat(np.arange(users), rng.multinomial(draws, activity / activity.sum()))
        drawn_items = rng.choice(items, draws, p=popularity / popularity.sum())
        pairs = np.sort(np.concatenate([pairs, drawn_users * items + drawn_items]))
        pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    return rng.permutation(pairs)[:count]


def synthetic_ratings(
    users: int = 2000,
    items: int = 1000,
    count: int = 200_000,
    *,
    rank: int = 5,
    noise: float = 0.5,
    scale: tuple[float, float] = (1, 5),
    step: float | None = 1,
    seed: int = 0,
) -> Ratings:
    """Make up ratings from biases, low-rank factors and noise, with long-tailed activity.

    Parameters
    ----------
    users, items : int, default 2000 and 1000
        The ids count from 1. Those that draw no rating are left out.
    count : int, default 200,000
        The number of ratings: at most 60% of `users * items`.
    rank : int, default 5
        The number of latent factors.
    noise : float, default 0.5
        The standard deviation of the noise, as on a scale of 1 to 5.
    scale : pair of float, default (1, 5)
        The lowest and the highest rating.
    step : float or None, default 1
        Ratings are rounded to steps of this size; None leaves them as they are.
    seed : int, default 0

    Returns
    -------
    Ratings

    Examples
    --------
    >>> len(fastrec.synthetic_ratings(users=50, items=40, count=1000))
    1000
    """
    if count > users * items * 0.6:
        raise SettingError("count must be at most 60% of users times items")
    rng = np.random.default_rng(seed)
    user, item = np.divmod(_long_tailed_pairs(rng, users, items, count), items)
    tastes, traits = (rng.standard_normal((size, rank), np.float32) for size in (users, items))
    stars = rng.normal(0, 0.4, users)[user] + rng.normal(0, 0.4, items)[item]
    stars += rng.normal(0.4, noise, count)
    for start in range(0, count, _CHUNK):
        part = slice(start, start + _CHUNK)
        products = np.einsum("ij,ij->i", tastes[user[part]], traits[item[part]])
        stars[part] += products * (0.6 / rank**0.5)
    low, high = scale
    values = np.clip((stars + 2) / 4, 0, 1) * (high - low)
    values = low + (np.round(values / step) * step if step else values)
    return as_ratings((user + 1, item + 1, values), kind="ratings")
