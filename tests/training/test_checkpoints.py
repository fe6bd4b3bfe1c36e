"""A fit that is stopped at any moment goes on to the same bits, and one too large is refused."""

import signal
import subprocess
import sys
import time
import tracemalloc

import pytest

import fastrec
from fastrec.data.training_data import TrainingData
from fastrec.models.epoch_model import EpochModel
from fastrec.models.factorisation import semi_ae_mf
from fastrec.models.registry import MODELS
from fastrec.training import checkpoint, memory
from tests.support import ROOT, assert_same_bits, python, tasteful

KINDS = [(name, {}) for name in MODELS] + [
    ("mf", {"objective": "ranking"}),
    ("semi-ae-mf", {"objective": "ranking", "hidden": 4}),
    ("u-autorec", {"objective": "ranking"}),
    ("biased-svd", {"optimizer": "adam"}),
]


@pytest.fixture(scope="module")
def data():
    ratings, users, items = tasteful(80, 50, 1500)
    return ratings.with_features(users, items)


@pytest.fixture(autouse=True)
def every_epoch(monkeypatch):
    monkeypatch.setattr(checkpoint, "_WRITE_INTERVAL", 0)


def fit_in_spurts(model, data, folder, every, **options):
    """Interrupts the fit after so many epochs, again and again. Returns how many epochs it ran."""
    ran = []

    def interrupt(epoch):
        ran.append(epoch)
        if len(ran) % every == 0 and epoch.number < epoch.epochs:
            raise KeyboardInterrupt

    while True:
        try:
            model.fit(data, checkpoint=folder, resume=True, callback=interrupt, **options)
            return len(ran)
        except KeyboardInterrupt:
            model.set_params(threads=len(ran) % 3 + 1)


@pytest.mark.parametrize("validation", [None, 0.2])
@pytest.mark.parametrize(("name", "settings"), KINDS, ids=str)
def test_an_interrupted_fit_resumes_to_the_same_bits(name, settings, validation, data, tmp_path):
    epochs, model = [], fastrec.create(name, epochs=20, patience=20, **settings)
    whole = model.clone().fit(data, validation=validation, callback=epochs.append)
    assert fit_in_spurts(model, data, tmp_path, 7, validation=validation) == len(epochs)
    assert_same_bits(model, whole)
    assert model.loss_history_ == whole.loss_history_
    assert model.validation_history_ == whole.validation_history_
    assert fit_in_spurts(model, data, tmp_path, 7, validation=validation) == 0


@pytest.mark.parametrize("name", ["semi-ae-mf", "bayes-mf"])
def test_a_fit_on_the_gpu_resumes_too(name, data, gpu, tmp_path):
    model = fastrec.create(name, epochs=4, factors=3, device="cuda")
    fit_in_spurts(model, data, tmp_path, 3)
    assert_same_bits(model, model.clone().fit(data))


def test_a_checkpoint_is_neither_lost_nor_used_for_another_fit(data, tmp_path):
    fastrec.PMF().fit(data, checkpoint=tmp_path, callback=lambda epoch: epoch.number == 2)
    with pytest.raises(fastrec.SettingError, match=r"unfinished fit.*--resume"):
        fastrec.PMF().fit(data, checkpoint=tmp_path)
    with pytest.raises(fastrec.SettingError, match="differs in its seed"):
        fastrec.PMF(seed=1).fit(data, checkpoint=tmp_path, resume=True)
    with pytest.raises(fastrec.SettingError, match=r"differs in its .*data"):
        fastrec.PMF().fit(data.split()[0], checkpoint=tmp_path, resume=True)
    with pytest.raises(fastrec.SettingError, match="needs the folder"):
        fastrec.PMF().fit(data, resume=True)
    resumed = fastrec.PMF().fit(data, checkpoint=tmp_path, resume=True)
    assert_same_bits(resumed, fastrec.PMF().fit(data))
    assert_same_bits(fastrec.MF().fit(data, checkpoint=tmp_path), fastrec.MF().fit(data))
    (tmp_path / "fit.checkpoint").write_bytes(b"cut short")
    with pytest.raises(fastrec.ModelFileError, match="not a fastrec checkpoint"):
        fastrec.MF().fit(data, checkpoint=tmp_path, resume=True)


def test_a_killed_command_resumes_and_an_interrupted_one_leaves_the_old_model(tmp_path):
    out, saved = tmp_path / "model", tmp_path / "state" / "fit.checkpoint"
    line = f"cli.py fit --model svd++ --epochs 600 --checkpoint {saved.parent} --resume --out {out}"
    out.write_bytes(b"old")
    for stop, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130), (None, 0)):
        before = saved.exists() and saved.stat().st_mtime_ns
        options = {"cwd": ROOT, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        # A shell makes its background jobs ignore Ctrl-C.
        options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        with subprocess.Popen([sys.executable, *line.split()], **options) as process:
            while (
                process.poll() is None and (saved.exists() and saved.stat().st_mtime_ns) == before
            ):
                time.sleep(0.002)
            if stop:
                process.send_signal(stop)
        assert (process.returncode, out.read_bytes() == b"old") == (status, bool(stop))
    whole = fastrec.SVDPlusPlus(epochs=600).fit(fastrec.synthetic_ratings().split()[0])
    assert_same_bits(fastrec.load(out), whole)
    assert list(saved.parent.iterdir()) == [saved]


def test_batches_that_are_not_kept_change_no_bit(data, monkeypatch):
    kept = fastrec.SemiAEMF().fit(data)
    monkeypatch.setattr(semi_ae_mf, "KEPT_RATINGS", 500)
    assert_same_bits(kept, fastrec.SemiAEMF().fit(data))


def test_a_fit_that_cannot_fit_is_refused_before_it_allocates(monkeypatch):
    data = fastrec.synthetic_ratings(20_000, 2000, 100_000)
    monkeypatch.setattr(memory, "available", lambda: 2e9)
    tracemalloc.start()
    with pytest.raises(
        fastrec.TooLargeError, match=r"about 5\.\d GB .* 2\.0 GB is free; lower --hidden"
    ):
        fastrec.IAutoRec(hidden=16_000).fit(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7


@pytest.mark.parametrize("shape", [(3000, 1000, 500_000), (100_000, 3000, 300_000)], ids=str)
@pytest.mark.parametrize(
    ("name", "settings"), [k for k in KINDS if issubclass(MODELS[k[0]], EpochModel)], ids=str
)
def test_the_estimate_of_memory_is_near_what_a_fit_allocates(name, settings, shape):
    data, model = fastrec.synthetic_ratings(*shape), fastrec.create(name, epochs=2, **settings)
    model.clone().fit(fastrec.synthetic_ratings(20, 20, 100))
    tracemalloc.start()
    try:
        model.fit(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    known = TrainingData.of(data)
    assert 0.7 < model.resolved(known).memory(known) / peak < 2


def test_ctrl_c_ends_a_call_that_does_not_return_and_leaves_no_draft(tmp_path):
    script = """import hashlib, os, signal, sys, threading
from fastrec.commands.main import main
def endless(_):
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
signal.signal(signal.SIGINT, signal.default_int_handler)
os.fsync = endless
main()"""
    result = python(
        "-c", script, "fit", "--model", "mf", "--out", tmp_path / "m", check=False, timeout=60
    )
    assert (result.returncode, result.stderr.splitlines()[-1]) == (130, "error: interrupted")
    assert list(tmp_path.iterdir()) == []
