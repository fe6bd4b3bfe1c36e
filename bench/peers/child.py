"""Runs a peer in a process of its own, with a time limit, because LIBMF sometimes hangs."""

import multiprocessing
import time

import numpy as np

from bench.data import rmse

_TIME_LIMIT, _ATTEMPTS = 150, 3


def _measure(peer, train, test, settings, rounds):
    fit, predict = peer(train, **settings)
    seconds = []
    while len(seconds) < rounds and sum(seconds) < 6:
        start = time.perf_counter()
        model = fit()
        seconds.append(time.perf_counter() - start)
    predictions = np.clip(predict(model, test), train[2].min(), train[2].max())
    return float(np.median(seconds)), rmse(predictions, test)


def measure_peer(peer, train, test, settings, rounds=7):
    """The median seconds of a fit, and its RMSE."""
    for _ in range(_ATTEMPTS):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            result = pool.apply_async(_measure, (peer, train, test, settings, rounds))
            result.wait(_TIME_LIMIT)
            if result.ready():
                return result.get()
    raise TimeoutError(f"{peer.__name__} hung {_ATTEMPTS} times")
