"""Half a step of alternating least squares. A row's operands stay in cache for all of its steps."""

import numpy as np

from fastrec.kernels.cpu.rows import clear, dot, gather, prefetch_row
from fastrec.kernels.cpu.runtime.jit import inline, kernel
from fastrec.kernels.cpu.runtime.threads import Queue, claimed, rows_of
from fastrec.kernels.cpu.scalar import like
from fastrec.kernels.layout import SETTLED, FloatArray, FloatMatrix, FloatVector, RowProblems

GROUP = 16  # entries whose rows fit in the nearest cache together
_AHEAD = 4  # how many entries before its use a row is prefetched
# The rows of a task's scratch. The last holds a group's errors.
_POINT, _IMAGE, _GRADIENT, _SCALED, _INVERSE, _ERRORS = range(SCRATCH_ROWS := 6)


@inline
def _sparse_gradient(problems: RowProblems, row: int, is_first: bool, own: FloatMatrix) -> float:
    """Puts the squared error's gradient at the point in the image, and returns that error.

    After the first pass the targets count as zeros, which gives the Hessian times the point.
    """
    (indptr, indices), others, gain = problems.pattern, problems.others, problems.gain
    errors, loss, stop = own[_ERRORS], 0.0, indptr[row + 1]
    clear(own, _IMAGE)
    for first in range(indptr[row], stop, GROUP):
        group = range(min(GROUP, stop - first))
        for place in group:
            at = np.uint64(first + place)
            error = gain * dot(own, _POINT, others, indices[at])
            if is_first:
                ahead = min(first + place + _AHEAD, len(indices) - 1)
                prefetch_row(others, indices[np.uint64(ahead)])
                error -= problems.targets[at]
                loss += error * error
            errors[place] = (error + error) * gain
        gather(group, indices[first:], errors, others, own, _IMAGE)
    return loss


@kernel
def solve_rows(
    queue: Queue,
    problems: RowProblems,
    steps: int,
    vectors: FloatMatrix,
    losses: FloatVector,
    scratch: FloatArray,
) -> None:
    indptr, diagonal, pull = problems.pattern.indptr, problems.diagonal, problems.pull
    zero, one = like(diagonal[0], 0), like(diagonal[0], 1)
    for task in claimed(queue):
        own = scratch[task]
        point, image, gradient = own[_POINT], own[_IMAGE], own[_GRADIENT]
        scaled, inverse, columns = own[_SCALED], own[_INVERSE], range(vectors.shape[1])
        for row in rows_of(queue, task, indptr):
            vector, penalty = vectors[row], problems.penalties[row]
            squared_norm = zero
            for at in columns:
                point[at] = vector[at]
                inverse[at] = one / (diagonal[at] + penalty)
            for step in range(steps + 1):
                loss = _sparse_gradient(problems, row, step == 0, own)
                for at in columns:
                    image[at] += (diagonal[at] + penalty) * point[at]
                if step == 0:
                    losses[row] = loss
                    for at in columns:
                        gradient[at] = image[at] + (pull[row, at] if len(pull) else zero)
                else:
                    curvature = dot(own, _POINT, own, _IMAGE)
                    if not (squared_norm > SETTLED and curvature > 0):
                        break
                    length = squared_norm / curvature
                    for at in columns:
                        vector[at] += length * point[at]
                        gradient[at] += length * image[at]
                for at in columns:
                    scaled[at] = gradient[at] * inverse[at]
                before, squared_norm = squared_norm, dot(own, _GRADIENT, own, _SCALED)
                kept = squared_norm / before if step else zero
                for at in columns:
                    point[at] = kept * point[at] - scaled[at]
            if steps == 0:
                for at in columns:
                    vector[at] = gradient[at]
