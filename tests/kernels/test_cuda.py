"""The CUDA path: it compiles for a GPU, and gives the CPU's results, emulated or on a real one."""

import subprocess
import sys

import numpy as np
import pytest

import fastrec
from bench.gpu.compiler import compile_for_hopper
from fastrec import devices
from fastrec.kernels.cuda import runtime, sources
from fastrec.models.factorisation.base import Factorisation
from fastrec.models.registry import MODELS
from tests.emulation import cupy as emulation
from tests.support import assert_same_bits, tasteful, triples

SMALL = {
    "hidden": (20, 9),
    "factors": 5,
    "epochs": 4,
    "batch_size": 20,
    "members": ("bayes-mf", "i-autorec"),
}


def small(name, **settings):
    known = fastrec.create(name).get_params()
    settings |= {"hidden": 5, "members": ("graph-filter", "mf")} if name == "reranker" else {}
    return fastrec.create(name, **{key: SMALL[key] for key in SMALL.keys() & known} | settings)


@pytest.fixture(scope="module")
def data():
    ratings, users, items = tasteful(40, 30, 600)
    return ratings.with_features(users, items)


@pytest.fixture(scope="module")
def nvrtc():
    if sys.platform != "linux":
        pytest.skip("NVRTC is installed on Linux only")


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("file", sorted(path.stem for path in sources.FOLDER.glob("*.cu")))
def test_every_file_compiles_for_a_real_architecture(nvrtc, file, precision):
    for held in (1, 3, 4, 5, 32) if file == "gibbs" else (5,):
        log, size = compile_for_hopper(sources.source(file, precision, held))
        assert (log, size > 0) == ("", True)


@pytest.mark.parametrize(
    "name", [name for name in MODELS if hasattr(MODELS[name], "loss_and_gradient")]
)
def test_loss_and_gradient_are_the_cpus(name, data, gpu):
    rng = np.random.default_rng(0)
    start = small(name).initial_parameters(data)
    point = {key: rng.normal(0, 0.2, array.shape) for key, array in start.items()}
    wanted_loss, wanted = small(name).loss_and_gradient(data, point)
    loss, gradients = small(name, device="cuda").loss_and_gradient(data, point)
    assert loss == pytest.approx(wanted_loss, 1e-10)
    for key, gradient in wanted.items():
        np.testing.assert_allclose(gradients[key], gradient, 1e-8, 1e-9, err_msg=key)


def test_a_model_for_the_cpu_alone_says_so(data, gpu):
    assert [name for name in MODELS if not MODELS[name].takes_gpu] == ["item-knn"]
    with pytest.raises(fastrec.DeviceError, match="item-knn runs on the CPU alone"):
        fastrec.ItemKNN(device="cuda").fit(data)


@pytest.mark.parametrize("name", ["mf", "u-autorec", "graph-filter"])
def test_weighted_and_repeated_events_are_fitted_as_on_the_cpu(name, data, gpu):
    users, items, _ = (np.append(each, each[:200]) for each in triples(data))
    log = fastrec.as_ratings((users, items, np.arange(800) % 9 - 1.0), kind="events")
    on_cpu, on_gpu = (small(name, device=each).fit(log).recommend() for each in ("cpu", "cuda"))
    np.testing.assert_allclose(on_gpu["score"], on_cpu["score"], atol=1e-3)


def test_a_blend_is_summed_on_the_device_and_a_small_request_on_the_host(
    data, emulated, monkeypatch
):
    members = ["item-knn", "graph-filter", "ease", {"model": "mf", "factors": 5, "epochs": 2}]
    model = fastrec.Blend(members=members, weights=[1] * 4, objective="ranking", device="cuda")
    wanted = model.fit(data).set_params(device="cpu").recommend_array()[1]
    fetched, get = [], emulation.asnumpy
    monkeypatch.setattr(
        emulation, "asnumpy", lambda array: fetched.append(array.size) or get(array)
    )
    model.set_params(device="cuda")
    np.testing.assert_allclose(model.recommend_array()[1], wanted, atol=1e-5)
    assert fetched == [wanted.size] * 2  # the lists and their scores

    monkeypatch.setattr(devices, "LEAST_GPU_WORK", 10**6)
    before = emulation.counts.copy()
    np.testing.assert_array_equal(model.recommend_array(model.user_ids_[3])[1], wanted[3])
    model.predict(1, [2, 3])
    assert emulation.counts == before


def test_a_card_that_the_compiler_refuses_is_named(data, emulated, monkeypatch):
    def refuse(_):
        raise RuntimeError("nvrtc: error: invalid value for\n--gpu-architecture")

    runtime._kernel.cache_clear()
    monkeypatch.setattr(emulation.RawKernel, "compile", refuse)
    with pytest.raises(fastrec.DeviceError, match=r"for --gpu-architecture.*cupy-cuda12x\[ctk\]"):
        fastrec.MF(device="cuda").fit(data)


@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name].takes_gpu])
def test_a_fit_is_like_the_cpus_and_its_file_scores_on_either(
    name, data, gpu, tmp_path, monkeypatch
):
    pairs = triples(data)[:2]
    # A trust below 1 would hide a part of the difference, and one above 1 would magnify it.
    epochs = {"epochs": 12, "calibrate": False} if issubclass(MODELS[name], Factorisation) else {}
    on_cpu, on_gpu = (small(name, device=each, **epochs).fit(data) for each in ("cpu", "cuda"))
    # The factorisations take their steps in another order; the rest differ by rounding alone.
    tolerance = 0.03 if epochs else 1e-4
    np.testing.assert_allclose(on_gpu.loss_history_[-1:], on_cpu.loss_history_[-1:], tolerance)
    assert np.std(on_gpu.predict(*pairs) - on_cpu.predict(*pairs)) < tolerance

    lists = [each.recommend_array(n=4, exclude=[1], popularity=1)[1] for each in (on_cpu, on_gpu)]
    np.testing.assert_allclose(*lists, atol=10 * tolerance)

    on_cpu.save(tmp_path / "cpu")
    on_gpu.save(tmp_path / "gpu")
    moved = fastrec.load(tmp_path / "cpu", device="cuda")
    np.testing.assert_allclose(moved.predict(*pairs), on_cpu.predict(*pairs), atol=1e-5)
    wanted = on_gpu.predict(*pairs)
    monkeypatch.setitem(sys.modules, "cupy", None)
    np.testing.assert_allclose(fastrec.load(tmp_path / "gpu").predict(*pairs), wanted, atol=1e-5)


@pytest.mark.parametrize("name", ["pmf", "dcf", "svd++"])
def test_a_factorisation_is_calibrated_as_on_the_cpu(name, data, gpu):
    on_cpu, on_gpu = (small(name, device=each, epochs=12).fit(data) for each in ("cpu", "cuda"))
    assert on_gpu.trust_ == pytest.approx(on_cpu.trust_, abs=0.1)


@pytest.mark.parametrize("name", ["mf", "u-autorec", "semi-ae-mf"])
def test_a_ranking_fit_is_the_cpus(name, data, gpu):
    on_cpu, on_gpu = (
        small(name, objective="ranking", device=each).fit(data) for each in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_gpu.loss_history_, on_cpu.loss_history_, 1e-3)
    np.testing.assert_allclose(on_gpu.recommend()["score"], on_cpu.recommend()["score"], atol=1e-3)


@pytest.mark.parametrize("name", ["semi-ae", "svd++", "semi-ae-mf", "dcf", "bayes-mf"])
def test_the_order_of_blocks_and_threads_changes_no_bit(name, data, gpu, monkeypatch):
    first = small(name, device="cuda", epochs=2).fit(data)
    monkeypatch.setattr(emulation, "backwards", True)
    assert_same_bits(first, small(name, device="cuda", epochs=2).fit(data))


@pytest.mark.parametrize(("name", "losses"), [("semi-ae", 1), ("svd++", 1), ("semi-ae-mf", 3)])
def test_an_epoch_only_replays_graphs_and_fetches_its_losses(name, losses, data, emulated):
    seen = []
    small(name, device="cuda").fit(data, callback=lambda _: seen.append(emulation.counts.copy()))
    epoch = seen[3] - seen[2]
    assert epoch.pop("graph") > 0
    assert epoch == {"transfer": losses}


def test_no_cupy_no_driver_and_no_memory_are_named_with_the_fix(data, emulated, monkeypatch):
    def fails(error):
        def fail(*_):
            raise error

        return fail

    model = fastrec.IAutoRec(device="cuda")
    monkeypatch.setattr(emulation, "zeros", fails(MemoryError("Out of memory allocating 9 bytes")))
    with pytest.raises(fastrec.DeviceError, match=r"too little free memory .*9 bytes.*--hidden"):
        model.fit(data)
    no_driver = RuntimeError("cudaErrorInsufficientDriver")
    monkeypatch.setattr(emulation.cuda.runtime, "getDeviceCount", fails(no_driver))
    with pytest.raises(fastrec.DeviceError, match=r"InsufficientDriver.*nvidia-smi"):
        model.fit(data)
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(fastrec.DeviceError, match=r"not installed; run pip install \"\.\[cuda\]\""):
        model.fit(data)


def test_the_checks_catch_wrong_kernels(emulated, nvrtc, capfd):
    def launch(body):
        text = sources.source("dense", "float32") + f"\nKERNEL wrong(real *out) {{ {body} }}"
        out = emulation.zeros((32,), np.float32)
        emulation.RawKernel(text, "wrong", ())((1,), (32,), (out,))
        return out.host

    assert launch("out[threadIdx.x] = lane_sum(threadIdx.x, 8);")[::8].tolist() == [
        28,
        92,
        156,
        220,
    ]
    with pytest.raises(AssertionError, match="for ever"):
        launch("if (threadIdx.x) out[0] = lane_sum(1, 32);")
    with pytest.raises(subprocess.CalledProcessError):
        launch("undefined();")
    assert "error" in compile_for_hopper("__global__ void wrong() { undefined(); }")[0]
