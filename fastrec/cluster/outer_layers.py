"""An autoencoder's outer layers on a cluster: each worker has a range of the columns.

Its rows of V and W and their moments stay there. Only a batch's hidden sums, its codes and their
gradients travel.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastrec.cluster.residents import Residents
from fastrec.cluster.shards import ClusterShards, even_cuts
from fastrec.data.csr import Csr
from fastrec.kernels import cpu
from fastrec.kernels.layout import FloatMatrix, FloatVector, Integers, Optimizer, Rule
from fastrec.training.batches import InputTransform
from fastrec.training.outer_layers import Batches, Layer, outer_layers
from fastrec.training.parameters import Weights

_MESSAGE_CELLS = 1 << 23  # of V or W; the scheduler holds a few copies of each message


class _Part:
    """One worker's columns. `layers` have no rows, and only say what its own are to be like."""

    def __init__(
        self, matrix: Csr, batches: Batches, layers: list[Layer], seed: int, threads: int
    ) -> None:
        self._weights = weights = Weights(cpu.device.Cpu(threads), np.float32, Rule.ADAM, seed)
        encoder, decoder = own = [self._grown(each, matrix.columns) for each in layers]
        self._arrays = [array for each in own for array in each.parameter[:3]]
        self._layers = outer_layers(matrix, batches, encoder, decoder, weights)
        self._width = encoder.parameter.value.shape[1]

    def _grown(self, layer: Layer, rows: int) -> Layer:
        value, _, _, penalty, multiplier = layer.parameter
        own = self._weights.add(rows, value.shape[1], penalty, multiplier, layer.rule)
        return Layer(own, layer.rule)

    def start(self, optimizer: Optimizer) -> None:
        self._weights.optimizer = optimizer._replace(
            rates=optimizer.rates.copy(), step=optimizer.step.copy()
        )

    def write(self, number: int, rows: slice, values: FloatMatrix) -> None:
        self._arrays[number][rows] = values

    def read(self, number: int, rows: slice) -> FloatMatrix:
        return self._arrays[number][rows].copy()

    def encode(self, number: int, rows: int) -> FloatMatrix:
        self._layers.encode(number, out := self._weights.zeros(rows, self._width))
        return out

    def decode(self, number: int, codes: FloatMatrix) -> tuple[FloatMatrix, FloatVector]:
        results = self._weights.zeros(*codes.shape), np.empty(len(codes))
        self._layers.decode(number, self._weights.put_padded(codes), *results)
        return results

    def step_encoder(self, number: int, gradient: FloatMatrix) -> None:
        self._layers.step_encoder(number, self._weights.put_padded(gradient))
        self._weights.device.advance(self._weights.optimizer)

    def encode_rows(self, rows: Integers, transform: InputTransform) -> FloatMatrix:
        self._layers.encode_rows(
            rows, transform, out := self._weights.zeros(len(rows), self._width)
        )
        return out

    def take_further_loss(self) -> float:
        return self._layers.take_further_loss()


def _after[Result](
    earlier: Callable[[_Part], None], job: Callable[[_Part], Result], part: _Part
) -> Result:
    earlier(part)
    return job(part)


@dataclass(eq=False)
class ShardedLayers:
    """`OuterLayers`. The driver's moments are zeros that take no memory, until a checkpoint."""

    matrix: ClusterShards
    batches: Batches
    encoder: Layer
    decoder: Layer
    weights: Weights
    _is_sent: bool = False
    _waiting: Callable[[_Part], None] | None = None  # goes with the next job, to save a round trip

    def __post_init__(self) -> None:
        workers, layers = self.matrix.workers, (self.encoder, self.decoder)
        cuts = even_cuts(self.matrix.column_counts(), len(workers.addresses)).tolist()
        self._ranges = [slice(*ends) for ends in itertools.pairwise(cuts)]
        self._arrays = [array for each in layers for array in each.parameter[:3]]
        empty = [
            Layer(
                each._replace(value=each.value[:0], mean=each.mean[:0], variance=each.variance[:0]),
                rule,
            )
            for each, rule in layers
        ]
        parts = []
        for number, own in enumerate(self._ranges):
            transform = self.batches.transform.of_columns(own)
            batches = replace(self.batches, transform=transform, first_column=own.start)
            make = partial(
                _Part,
                batches=batches,
                layers=empty,
                seed=self.weights.seed,
                threads=workers.threads,
            )
            parts.append(workers.submit(make, self.matrix.column_range(own, number), near=number))
        self._parts = Residents(workers, parts)

    def _run[Result](self, job_for: Callable[[slice], Callable[[_Part], Result]]) -> list[Result]:
        """`job_for(columns)` on each part."""
        if not self._is_sent:
            self._is_sent = True
            self._send()
        jobs, waiting, self._waiting = [*map(job_for, self._ranges)], self._waiting, None
        return self._parts.run([partial(_after, waiting, job) for job in jobs] if waiting else jobs)

    def _pieces(self, with_moments: bool) -> Iterator[tuple[int, FloatMatrix, slice]]:
        """The number of each array that has rows, the array, and a message's rows of each part."""
        longest = max(own.stop - own.start for own in self._ranges)
        for number, array in enumerate(self._arrays):
            if len(array) and (with_moments or number % 3 == 0):
                size = _MESSAGE_CELLS // array.shape[1] + 1
                for first in range(0, longest, size):
                    yield number, array, slice(first, first + size)

    def _send(self) -> None:
        optimizer = self.weights.optimizer
        self._run(lambda _: partial(_Part.start, optimizer=optimizer))
        for number, array, rows in self._pieces(with_moments=bool(optimizer.step[0])):
            write = partial(_Part.write, number=number, rows=rows)
            self._parts.run([partial(write, values=array[own][rows]) for own in self._ranges])

    def fetch(self, with_moments: bool) -> None:
        if not self._is_sent:
            return
        for number, array, rows in self._pieces(with_moments):
            read = partial(_Part.read, number=number, rows=rows)
            for own, values in zip(self._ranges, self._on_each(read), strict=True):
                array[own][rows] = values

    def _on_each[Result](self, job: Callable[[_Part], Result]) -> list[Result]:
        return self._run(lambda _: job)

    def encode(self, number: int, out: FloatMatrix) -> None:
        np.sum(self._on_each(partial(_Part.encode, number=number, rows=len(out))), axis=0, out=out)

    def decode(
        self, number: int, codes: FloatMatrix, gradient: FloatMatrix, losses: FloatVector
    ) -> None:
        results = zip(
            *self._on_each(partial(_Part.decode, number=number, codes=codes)), strict=True
        )
        for parts, out in zip(results, (gradient, losses), strict=True):
            np.sum(parts, axis=0, out=out)

    def step_encoder(self, number: int, gradient: FloatMatrix) -> None:
        self._waiting = partial(_Part.step_encoder, number=number, gradient=gradient.copy())

    def encode_rows(self, rows: Integers, transform: InputTransform, out: FloatMatrix) -> None:
        job = partial(_Part.encode_rows, rows=rows)
        parts = self._run(lambda own: partial(job, transform=transform.of_columns(own)))
        np.sum(parts, axis=0, out=out)

    def take_further_loss(self) -> float:
        return sum(self._on_each(_Part.take_further_loss))


outer_layers.register(ClusterShards, ShardedLayers)
