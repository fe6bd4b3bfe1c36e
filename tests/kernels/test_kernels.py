"""Each device operation against its naive twin."""

import copy

import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.data.csr import Csr
from fastrec.kernels.cpu import biases, blas, products, ranking, rows, scalar, sparse
from fastrec.kernels.cpu import device as cpu
from fastrec.kernels.cpu.runtime import threads as sharing
from fastrec.kernels.cuda import device as cuda
from fastrec.kernels.cuda import slopes
from fastrec.kernels.layout import (
    Activation,
    Evidence,
    Factors,
    Link,
    Pattern,
    RowProblems,
    Rule,
    Sampling,
    Targets,
    pad,
)
from fastrec.training.parameters import Weights, decay
from tests import naive

WIDTHS = [16, 48, 128, 272]


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param


class FromHost:
    """Lets a device's operations take NumPy arrays, by copying them there and back."""

    def __init__(self, device):
        self.device = device

    put = get = staticmethod(lambda array: array)
    zeros = staticmethod(np.zeros)

    def __getattr__(self, name):
        copies = []

        def moved(operand):
            if isinstance(operand, tuple):
                return getattr(operand, "_make", tuple)(map(moved, operand))
            if not isinstance(operand, np.ndarray):
                return operand
            flipped = not operand.flags.c_contiguous
            copies.append(
                (operand, self.device.put(operand.T).T if flipped else self.device.put(operand))
            )
            return copies[-1][1]

        def call(*operands):
            getattr(self.device, name)(*moved(operands))
            for operand, copied in copies:
                operand[...] = self.device.get(copied)

        return call


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    if request.param == "cuda":
        request.getfixturevalue("gpu")
        return FromHost(cuda.Cuda())
    monkeypatch.setattr(sharing, "LEAST_TASK_WORK", 64)  # so that small operands are shared out too
    return cpu.Cpu(3)


@pytest.fixture
def draw(dtype):
    rng = np.random.default_rng(0)
    return lambda *shape: (0.3 * rng.standard_normal(shape)).astype(dtype)


@pytest.fixture
def close(dtype):
    tolerance = 2e-5 if dtype == np.float32 else 1e-11
    return lambda got, wanted: np.testing.assert_allclose(got, wanted, tolerance, tolerance)


@pytest.fixture
def pattern():
    """30 by 50, with rows that are empty, short and full."""
    filled = np.random.default_rng(1).random((30, 50)) < np.linspace(0, 1, 30)[:, None] ** 2
    filled[-2] = False
    matrix = scipy.sparse.csr_array(filled)
    return Pattern(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32))


@pytest.mark.parametrize("width", WIDTHS)
def test_spmm(device, draw, close, pattern, width):
    values, dense, out = draw(len(pattern.indices)), draw(50, width), draw(30, width)
    device.spmm(pattern, values, dense, out)
    close(out, naive.dense(pattern, values, 50) @ dense)


def test_spmm_takes_long_rows_of_a_large_matrix_in_parts(draw, close):
    matrix = fastrec.synthetic_ratings(5, 40_000, 2000).by_user
    pattern = Pattern(matrix.indptr, matrix.indices * 17)
    values, dense, out = draw(2000), draw(40_000, 48), draw(5, 48)
    cpu.Cpu(2).spmm(pattern, values, dense, out)
    close(out, naive.dense(pattern, values, 40_000) @ dense)


@pytest.mark.parametrize("kind", Activation)
@pytest.mark.parametrize("width", WIDTHS)
def test_reconstruct(device, draw, close, pattern, width, kind):
    entries = len(pattern.indices)
    targets = Targets(draw(entries), draw(30), draw(50), Link(kind.value, -0.5, 1.5, 0.2, 0.7))
    codes, weights = draw(30, width), draw(50, width)
    results = draw(entries), draw(30, width), np.ones(30)
    device.reconstruct(pattern, targets, codes, weights, *results)
    for got, wanted in zip(
        results, naive.reconstruct(pattern, targets, codes, weights), strict=True
    ):
        close(got, wanted)


@pytest.mark.parametrize("width", WIDTHS)
def test_score_pairs(device, draw, close, pattern, width):
    left, right, out = draw(30, width), draw(50, width), draw(len(pattern.indices))
    pairs, link = naive.entry_rows(pattern).astype(np.int32), Link(1, -2.0, 4.0, 0.1, 0.9)
    device.score_pairs(link, left, pairs, right, pattern.indices, out)
    close(out, naive.linked(link, (left @ right.T)[pairs, pattern.indices])[0])


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("rule", Rule)
@pytest.mark.parametrize("width", [16, 144])
def test_updates(device, draw, close, dtype, pattern, width, rule, fused):
    weights = Weights(device, dtype, rule, 0)
    penalty, rate_multiplier = abs(draw(width)), abs(draw(width))
    parameter = weights.add(40, width, penalty, rate_multiplier)
    weights.plan(decay(0.1, steps=2))
    parameter.value[:] = draw(40, width)
    state = np.stack([parameter.value, *np.zeros((2, 40, width))])
    touched = np.arange(5, 35, dtype=np.int32) if fused else np.arange(40)
    for number, rate in ((1, 0.1), (2, 0.05)):
        if fused:
            values, dense, shares = draw(len(pattern.indices)), draw(50, width), abs(draw(30))
            device.spmm_update(
                pattern, values, dense, touched, shares, parameter, weights.optimizer
            )
            gradient, shares = naive.dense(pattern, values, 50) @ dense, shares[:, None]
        else:
            gradient, shares = draw(40, width), 0.25
            device.update(gradient, shares, parameter, weights.optimizer)
        device.advance(weights.optimizer)
        gradient = gradient + shares * penalty * state[0, touched]
        state[:, touched] = naive.step(
            rule, *state[:, touched], gradient, rate * rate_multiplier, number
        )
    for got, wanted in zip(parameter[:3], state, strict=True):
        close(got, wanted[: len(got), : got.shape[1]])


@pytest.mark.parametrize("rule", [Rule.ROW_ADAM, Rule.ROW_RMSPROP])
def test_padding_has_no_part_in_a_rows_second_moment(device, draw, close, dtype, rule):
    weights = Weights(device, dtype, rule, 0)
    parameter, gradient = weights.add(3, 5), draw(3, 5)
    weights.plan(decay(0.1, steps=1))
    device.update(pad(gradient, dtype), 0.0, parameter, weights.optimizer)
    close(parameter.value, pad(naive.step(rule, *np.zeros((3, 3, 5)), gradient, 0.1, 1)[0], dtype))


@pytest.mark.parametrize("kind", Activation)
def test_activate_and_back(device, draw, close, kind):
    function, slope = naive.FUNCTIONS[kind]
    layer, bias, gradient = 20 * draw(9, 32), draw(1, 32), draw(9, 32)
    inner, incoming = (layer + bias).astype(float)[:, :20], gradient.copy()
    device.activate(kind, layer, bias, 20)
    device.activate_backward(kind, layer, gradient, 20)
    close(layer, pad(np.column_stack([function(inner), np.ones(9)]), float))
    close(gradient, pad(incoming[:, :20] * slope(inner), float))


@pytest.mark.parametrize("kind", [Activation.SIGMOID, Activation.TANH])
def test_bounded_activations_saturate_and_keep_nan(device, close, dtype, kind):
    inputs = np.array([[1e30, -1e30, np.inf, -np.inf, 90, -90, np.nan]])
    layer = pad(inputs, dtype)
    device.activate(kind, layer, np.zeros_like(layer), 7)
    close(layer[:, :7], naive.FUNCTIONS[kind][0](inputs))


def test_matmul_and_column_sums(device, draw, close):
    left, right, out, sums = draw(32, 300), draw(48, 32), draw(300, 48), draw(1, 48)
    device.matmul(left.T, right.T, out)
    device.column_sums(out, sums)
    close(out, left.T @ right.T)
    close(sums[0], out.sum(axis=0, dtype=float))


@pytest.mark.parametrize("shape", [(300, 32, 48), (20, 700, 16), (70, 130, 80)])
@pytest.mark.parametrize("flipped", [False, True])
def test_a_replayed_product_needs_no_cublas(gpu, draw, close, shape, flipped):
    device, (rows, depth, width) = cuda.Cuda(), shape
    left, right = draw(rows, depth), draw(depth, width)
    operands = [device.put(each.T).T if flipped else device.put(each) for each in (left, right)]
    out, replay, results = device.put(draw(rows, width)), device.replayer(), []
    for _ in range(2):  # as it is, and as a graph
        out[:] = 1
        replay(0, lambda: device.matmul(*operands, out))
        results.append(device.get(out))
    close(results[0], left.astype(float) @ right)
    np.testing.assert_array_equal(*results)


def test_add_scores_and_add_product(device, pattern):
    rng, link = np.random.default_rng(0), Link(Activation.RELU.value, 1.0, 2.0)
    scores, out = (rng.integers(-3, 4, (30, width)).astype(np.float32) for width in (16, 128))
    wanted = out + np.pad(0.5 * naive.linked(link, scores)[0] + 2 * scores, ((0, 0), (0, 112)))
    device.add_scores(link, scores, 0.5, out)
    device.add_scores(Link(), scores, 2.0, out)
    np.testing.assert_array_equal(out, wanted)
    values, right = (
        rng.integers(1, 4, len(pattern.indices)).astype("f4"),
        rng.integers(0, 4, (50, 128)),
    )
    sparse_right = Csr.from_scipy(right)
    device.add_product(pattern, values, sparse_right.pattern, sparse_right.values, out)
    np.testing.assert_array_equal(out, wanted + naive.dense(pattern, values, 50) @ right)


@pytest.mark.parametrize("noise", [0.0, 0.25])
def test_a_sampled_matrix_and_its_transpose_keep_the_same_values(device, draw, close, dtype, noise):
    matrix = fastrec.synthetic_ratings(12, 200, 1000).by_user
    rows, values, (height, width) = matrix.entry_rows(), draw(1000), matrix.shape
    places = (rows.astype(np.int64) << 32) + 40 + matrix.indices
    kept = np.array([naive.uniform(7, 3, at) >= noise for at in places.tolist()])
    assert kept.mean() == pytest.approx(1 - noise, abs=0.05)
    wanted = naive.dense(matrix.pattern, kept * values / (1 - noise), width)
    sampling, dense = Sampling(noise, 7, np.array([3]), 40, rows[:0], rows[:0]), draw(width, 80)
    device.spmm(matrix.pattern, values, dense, out := draw(height, 80), sampling)
    close(out, wanted @ dense)

    weights = Weights(cpu.Cpu(1), dtype, Rule.RECORD, 0)
    weights.plan(np.zeros(1))
    columns, parameter = np.arange(width, dtype=np.int32), weights.add(width, 80)
    order = np.argsort(matrix.indices, kind="stable").astype(np.int32)
    update = columns, draw(width), parameter, weights.optimizer
    sampling = sampling._replace(order=order, columns=columns)
    device.spmm_update(matrix.transposed().pattern, values, out, *update, sampling)
    close(parameter.mean / 10, wanted.T @ out / 10)


def test_randomize(device, close, dtype):
    matrix = device.zeros((7, 16), dtype)
    device.randomize(matrix, 5, 0.5, 2**63 - 1, -2)
    draws = np.reshape([naive.uniform(2**63 - 1, -2, at) for at in range(35)], (7, 5))
    close(matrix, pad(draws - 0.5, float))


def test_coupling_loss(device, draw, close):
    rows, vectors, nearness, mapped = (
        np.array([4, 1], np.int32),
        draw(6, 32),
        draw(6, 32),
        draw(2, 32),
    )
    strength, priors, losses = draw(1, 32), 0 * vectors, np.zeros(6)
    wanted = naive.coupling_loss(rows, vectors, strength, nearness, mapped)
    device.coupling_loss(rows, vectors, strength, nearness, mapped, priors, losses)
    for got, want in zip((mapped, priors, losses), wanted, strict=True):
        close(got, want)


@pytest.mark.parametrize("width", [16, 80])
@pytest.mark.parametrize("pulled", [0, 30])
def test_solve_rows(device, draw, close, dtype, pattern, width, pulled):
    terms = (
        dtype(0.8),
        draw(50, width),
        1 + abs(draw(width)),
        1 + abs(draw(30)),
        draw(pulled, width),
    )
    problems, start = RowProblems(pattern, draw(len(pattern.indices)), *terms), draw(30, width)
    for steps in (0, 1, 3):
        results = start.copy(), np.zeros(30)
        device.solve_rows(problems, steps, *results)
        for got, wanted in zip(results, naive.solve_rows(problems, steps, start), strict=True):
            close(got, wanted)


@pytest.mark.parametrize("users", [1, 6])
def test_score_items(device, users):
    device, rng = getattr(device, "device", device), np.random.default_rng(0)
    left, items = (rng.integers(-3, 4, (rows, 5)).astype(np.float32) for rows in (users, 192))
    out = device.zeros((users, 192), np.float32)
    device.score_items(device.put(pad(left, np.float32)), device.catalogue(items), out)
    np.testing.assert_array_equal(device.get(out), left @ items.T)


def test_a_gram_matrix_is_summed_in_parts_with_the_same_bits_on_any_threads(draw, close):
    tall, results = draw(20_000, 32) / 30, [draw(32, 32), draw(32, 32)]
    for threads, out in zip((1, 3), results, strict=True):
        blas.matmul(threads, tall.T, tall, out)
    close(results[0], np.einsum("ki,kj", tall, tall, dtype=np.float64))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("n", [1, 7, 200])
@pytest.mark.parametrize("form", ["vectors", "linked", "scores"])
@pytest.mark.parametrize(("users", "floor"), [(30, -np.inf), (30, 3.0), (1, 3.0)])
def test_top_items(device, pattern, form, n, users, floor):
    device, rng = getattr(device, "device", device), np.random.default_rng(0)
    left, items = (rng.integers(-3, 4, (rows, 5)).astype(np.float32) for rows in (users, 256))
    offsets = np.where(np.arange(256) < 200, rng.choice([0, 1, -np.inf], 256), -np.inf).astype(
        np.float32
    )
    link = Link(Activation.RELU.value, 1.0, 2.0) if form == "linked" else Link()
    seen = Pattern(pattern.indptr[: users + 1], pattern.indices[: pattern.indptr[users]] * 4)
    operands = (
        (device.put(left @ items.T), None)
        if form == "scores"
        else (device.put(pad(left, np.float32)), device.catalogue(items))
    )
    got = device.top_items(
        link, *operands, device.put(offsets[None]), Pattern(*map(device.put, seen)), n, floor
    )
    wanted = naive.top_items(link, left @ items.T, offsets, seen, n, floor)
    np.testing.assert_array_equal(got, wanted)


@given(st.integers(1, 9), st.integers(1, 30), st.integers(1, 6))
def test_the_kernels_for_some_entries_are_numpys(rows, items, n):
    rng = np.random.default_rng([rows, items])
    left, right = (rng.integers(-2, 3, shape).astype("f4") for shape in ((rows, 7), (7, items)))
    is_wanted, is_seen = rng.random((2, rows, items)) < 0.5
    sparse, wanted, seen = map(Csr.from_scipy, (left, is_wanted, is_seen))
    values = np.zeros(wanted.entries, np.float32)
    products.add_dense_entries(2, sparse.pattern, sparse.values, right, wanted.pattern, values)
    np.testing.assert_array_equal(values, (left @ right)[is_wanted])

    offsets = rng.choice([0, 2, -np.inf], (1, items)).astype(np.float32)
    got = ranking.top_entries(2, wanted.pattern, values, offsets, 1.0, seen.pattern, min(n, items))
    offsets = np.where(is_wanted, offsets, -np.inf)
    np.testing.assert_array_equal(
        got, naive.top_items(Link(), left @ right, offsets, seen.pattern, n, 1.0)
    )

    found = wanted.find(*np.indices((rows, items), np.int32).reshape(2, -1))
    np.testing.assert_array_equal(found, np.where(is_wanted.ravel(), is_wanted.cumsum() - 1, -1))


def test_add_and_subtract(device, draw):
    left, right, out = draw(3, 16), draw(3, 16), draw(3, 16)
    device.add(left, right, out)
    np.testing.assert_array_equal(out, left + right)
    device.subtract(left, right, out)
    np.testing.assert_array_equal(out, left - right)


@pytest.mark.parametrize("curved", [False, True])
@pytest.mark.parametrize("rule", [Rule.SGD, Rule.ADAM])
@pytest.mark.parametrize("call_work", [4000, 10**9])
def test_step_ratings(device, draw, dtype, pattern, monkeypatch, call_work, rule, curved):
    monkeypatch.setattr(sharing, "MOST_CALL_WORK", call_work)
    monkeypatch.setattr(cpu, "_BLOCK_RATINGS", 1.5)
    monkeypatch.setattr(cuda, "_TURNS", turns := 2 if call_work > 4000 else 32)
    matrix = Csr(*pattern, draw(len(pattern.indices)), 50)
    ratings = getattr(device, "device", device).arrange(matrix.copy(), matrix.column_counts())
    weights, sides = Weights(device, dtype, rule, 0), []
    for count in (30, 50):
        parameter = weights.add(count, 48, np.r_[3, 0, [0.5] * 46], np.r_[0.3, 0, [1] * 46])
        parameter.value[:] = draw(count, 48)
        sides.append(Factors(parameter, abs(draw(count)), dtype(0.1)))
    weights.plan(np.array([0.02, 0.01]), corrected=False)
    twins, losses = copy.deepcopy(sides), np.ones(ratings.parts)
    priors = (draw(30, 48), draw(1, 48)) if curved else None
    link = Link(1, -1.0, 2.0) if curved else Link()
    for number, rate in enumerate((0.02, 0.01)):
        device.step_ratings(ratings, *sides, priors, link, weights.optimizer, 5, losses)
        device.advance(weights.optimizer)
        draw_of_step = naive.uniform(5, number, 0)
        if isinstance(device, cpu.Cpu):
            order = naive.block_order(ratings, draw_of_step)
        else:
            order = naive.turn_order(matrix, turns, draw_of_step)
        loss = naive.step_ratings(order, twins, priors, link, rule, rate)
        assert losses.sum() == pytest.approx(loss, 1e-4)
    for side, twin in zip(sides, twins, strict=True):
        tolerance = 1e-4 if dtype == np.float32 else 1e-10
        np.testing.assert_allclose(side.parameter.value, twin.parameter.value, atol=tolerance)


def test_the_grid_holds_every_rating_in_balanced_blocks_that_share_no_row():
    matrix = fastrec.synthetic_ratings(6000, 4000, 1_100_000).by_user
    grid = cpu.Cpu(2).arrange(matrix.copy(), matrix.column_counts())
    again = Csr.sorted([grid.users, grid.items, grid.values], matrix.shape)[0]
    for part in ("indptr", "indices", "values"):
        np.testing.assert_array_equal(getattr(again, part), getattr(matrix, part))
    sizes = np.diff(grid.starts)
    assert sizes.shape == (16, 16)
    assert sizes.max() < 1.2 * sizes.mean()
    ranges = np.divmod(np.repeat(np.arange(sizes.size), sizes.ravel()), 16)
    for codes, owners in zip((grid.users, grid.items), ranges, strict=True):
        assert len(np.unique(codes * 16 + owners)) == len(np.unique(codes))


def test_bias_sweep(pattern):
    rng = np.random.default_rng(0)
    long = Pattern(np.arange(0, 200_001, 40), rng.integers(0, 50, 200_000, np.int32))  # 4 tasks
    for each in pattern, long:
        operands = each, rng.random(len(each.indices), np.float32), 2.0, rng.random(50)
        results = biases.sweep(1, *operands), biases.sweep(3, *operands)
        for one, three, wanted in zip(*results, naive.bias_sweep(*operands), strict=True):
            np.testing.assert_allclose(one, wanted, atol=1e-12)
            np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (5,), (3000, 401), (2, 600_000)])
def test_copy(shape):
    source = np.random.default_rng(0).random((*shape, 2), np.float32)[..., 0]
    np.testing.assert_array_equal(blas.copy(3, source, np.full(shape, np.nan, "f")), source)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 7)), min_size=1))
def test_csr_sorts_stably_and_finds_repeats(pairs):
    first, second = (np.array(side, np.int32) for side in zip(*pairs, strict=True))
    matrix = Csr.sorted([first, second, np.arange(len(pairs), dtype="f")], (6, 8))[0]
    ordered = sorted(pairs)
    assert matrix.is_well_formed()
    assert matrix.values.tolist() == sorted(range(len(pairs)), key=pairs.__getitem__)
    assert list(zip(matrix.entry_rows(), matrix.indices, strict=True)) == ordered
    assert matrix.column_counts().tolist() == np.bincount(second, minlength=8).tolist()
    repeats = [at for at in range(len(pairs) - 1) if ordered[at] == ordered[at + 1]]
    assert matrix.repeats().tolist() == repeats


def test_row_functions_work_in_a_users_own_jitted_code():
    @numba.njit
    def squared_length_of_sum(indices, values, dense):
        out = np.zeros((1, dense.shape[1]))
        rows.gather(range(len(indices)), indices, values, dense, out, 0)
        return rows.dot(out, 0, out, 0)

    dense = pad(np.arange(12.0).reshape(4, 3), np.float64)
    assert squared_length_of_sum(np.array([1, 3]), np.array([2.0, -1.0]), dense) == 9 + 4 + 1


def test_gaussian(device, dtype):
    matrix = np.ones((40, 32), dtype)
    device.gaussian(matrix, 20, 5, 7)
    uniforms = np.reshape([scalar.uniform(5, 7, at) for at in range(40 * 20 * 2)], (40, 20, 2))
    np.testing.assert_allclose(matrix, pad(naive.gaussian(uniforms), float), atol=1e-5)


@pytest.mark.parametrize("units", [1, 5, 16, 37, 70])
def test_draw_vectors(device, draw, close, dtype, pattern, units, monkeypatch):
    def rows(count):
        return pad(draw(count, units), dtype)

    # Every entry five times, so that a row has more than one group of them.
    pattern = Pattern(pattern.indptr * 5, np.repeat(pattern.indices, 5))
    evidence = Evidence(pattern, draw(len(pattern.indices)), rows(50), draw(50), abs(draw(30)))
    root = rows(units)
    operands = evidence, root.T @ root + np.eye(root.shape[1], dtype=dtype), units, 0.6, rows(30)
    results = rows(30), rows(30), np.ones(30)
    wanted = naive.draw_vectors(*operands, *results[:2])
    monkeypatch.setattr(cuda, "_MOST_SYSTEM_CELLS", 7 * 80**2)
    monkeypatch.setattr(cuda, "_piece", lambda _: 70)
    device.draw_vectors(*operands, *results)
    for got, twin in zip(results, wanted, strict=True):
        close(got, twin)


@pytest.mark.parametrize(("width", "overrelaxation"), [(16, 0), (48, 0.8)])
def test_draw_slopes(device, draw, close, pattern, width, overrelaxation):
    values, operands = draw(len(pattern.indices)), (1 + abs(draw(1, width)), draw(30, width))
    results = draw(30, width), draw(50, width)
    wanted = naive.draw_slopes(
        naive.dense(pattern, values, 50), *operands, *results, overrelaxation
    )
    device.draw_slopes(pattern, values, *operands, *results, overrelaxation)
    for got, twin in zip(results, wanted, strict=True):
        close(got, twin)


def test_draw_slopes_in_several_batches_and_pieces_and_again_as_a_graph(gpu, monkeypatch):
    monkeypatch.setattr(slopes, "PIECE", 7)
    rng, device = np.random.default_rng(0), cuda.Cuda()
    features = rng.normal(size=(300, 20)) * (rng.random((300, 20)) < rng.random((300, 1)))
    matrix = scipy.sparse.csr_array(features)
    held = (
        Pattern(matrix.indptr.astype(np.int64), matrix.indices).moved(device.put),
        device.put(matrix.data),
    )
    wanted = rng.normal(size=(300, 16)), rng.normal(size=(20, 16))
    results = [*map(device.put, wanted)]
    for _ in range(2):
        operands = 1 + rng.random((1, 16)), rng.normal(size=(300, 16))
        wanted = naive.draw_slopes(features, *operands, *wanted, 0.8)
        device.draw_slopes(*held, *map(device.put, operands), *results, 0.8)
        for got, twin in zip(results, wanted, strict=True):
            np.testing.assert_allclose(device.get(got), twin, atol=1e-9)


def test_lower_gram_and_its_inverse(draw, close, dtype, pattern, monkeypatch):
    matrix, gram = Csr(*pattern, draw(len(pattern.indices)), 50), np.zeros((50, 50), dtype)
    by_column, full = matrix.transposed(), naive.dense(pattern, matrix.values, 50)
    operands = pattern, matrix.values, by_column.pattern, by_column.values, gram
    sharing.run_tasks(2, 7, sparse.lower_gram, *operands)
    close(gram, np.tril(full.T @ full))
    monkeypatch.setattr(blas, "_PANEL", 16)
    assert not blas.invert(2, gram - np.eye(50, dtype=dtype))
    gram += np.eye(50, dtype=dtype)
    assert blas.invert(2, gram)
    close(gram, np.linalg.inv(full.T @ full + np.eye(50)))
