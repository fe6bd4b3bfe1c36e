"""Forged model files, kills, closed pipes and hostile text."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import fastrec
from fastrec.storage import tensors as files
from fastrec.storage.atomic import replacing
from tests.support import ROOT, python

STORED = sorted((ROOT / "tests" / "format-1").glob("*.fastrec"))
ODD_VALUES = [
    None,
    -1,
    0,
    1,
    7,
    10**12,
    1e308,
    0.5,
    True,
    "",
    "ranking",
    "user",
    [],
    [1, 2],
    {},
    [[]],
]
ARRAY_CHANGES = [
    lambda array, at: array[:-1],
    lambda array, at: array[:0],
    lambda array, at: array[::-1],
    lambda array, at: array[None],
    lambda array, at: array.T,
    lambda array, at: np.zeros_like(array),
    lambda array, at: np.concatenate([array, array]),
    *(lambda array, at, kind=kind: array.astype(kind) for kind in ("f4", "f8", "i4", "i8", "u1")),
    *(
        lambda array, at, value=value: np.where(
            np.arange(array.size).reshape(array.shape) == at % array.size, value, array
        ).astype(array.dtype)
        for value in np.array([-1, 0, 2**31 - 1, 1000])
    ),
]


def altered(value, draw):
    """JSON with one part replaced or left out."""
    if not (isinstance(value, dict | list) and value and draw(st.integers(0, 9))):
        return draw(st.sampled_from(ODD_VALUES))
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 9)):
        value[key] = altered(value[key], draw)
    else:
        del value[key]
    return value


def use(model):
    user, item = model.user_ids_[-1], model.item_ids_[-1]
    model.predict([user, "?"], [item, item], return_std=model.name == "bayes-mf")
    model.recommend(n=3)
    model.recommend_for([item])
    model.similar_items(item)
    model.similar_users(user)
    fastrec.evaluate(model, ([user], [item], [5]), include_seen=True)
    model.update(([user, "new"], ["fresh", item], model.scale_, [1, 2])).recommend("new")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("forged") / "model"


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=int(os.environ.get("FASTREC_FUZZ", 1500)))
@given(st.sampled_from(STORED), st.data())
def test_a_forged_file_with_a_good_checksum_is_refused_or_works(path, stored, data):
    with files.opened(stored, "model") as tensors:
        own = [name for name in tensors if not name.startswith("learned.")]
        name = data.draw(
            st.just("description") | st.sampled_from(own) | st.sampled_from(list(tensors))
        )
    if (array := tensors[name]).dtype == np.uint8:
        tensors[name] = files.pack(altered(files.unpack(array), data.draw))
    else:
        change = data.draw(st.sampled_from(ARRAY_CHANGES))
        tensors[name] = (
            change(np.atleast_1d(array), data.draw(st.integers(0, 99)))
            if array.size
            else array[None]
        )
    files.write(path, tensors)
    try:
        model = fastrec.load(path)
    except fastrec.ModelFileError:
        return
    use(model)


@pytest.mark.parametrize("length", [2**62, 10**8, 2])
def test_a_header_that_promises_too_much_is_refused(path, length):
    huge = {"a": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}
    path.write_bytes(length.to_bytes(8, "little") + json.dumps(huge).encode())
    with pytest.raises(fastrec.ModelFileError, match="not a fastrec model"):
        fastrec.load(path)


def test_a_kill_during_save_leaves_the_old_file_whole(tmp_path):
    (tmp_path / "model").write_bytes(b"old")
    script = """import os, sys, fastrec
os.fsync = lambda _: os.kill(os.getpid(), 9)
fastrec.load(sys.argv[1]).save(sys.argv[2])"""
    assert python("-c", script, STORED[0], tmp_path / "model", check=False).returncode == -9
    assert (tmp_path / "model").read_bytes() == b"old"
    assert len(list(tmp_path.glob(".*.tmp"))) == 1
    with replacing(tmp_path / "unfinished") as draft:
        fastrec.load(STORED[0]).save(tmp_path / "other")
        assert list(map(str, tmp_path.glob(".*.tmp"))) == [draft.name]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["model", "other", "unfinished"]


def test_a_sparse_matrix_with_indices_out_of_bounds_is_refused():
    matrix = scipy.sparse.csr_array(np.eye(3) * 2)
    matrix.indices[1] = 10**6
    with pytest.raises(fastrec.DataError, match="not a valid sparse matrix"):
        fastrec.as_features(matrix, "user")
    with pytest.raises(fastrec.DataError, match="not a valid sparse matrix"):
        fastrec.as_ratings(matrix)


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_a_closed_pipe_ends_quietly(form, tmp_path):
    fastrec.Baseline().fit(fastrec.synthetic_ratings()).save(tmp_path / "model")
    line = (
        sys.executable,
        "cli.py",
        "recommend",
        tmp_path / "model",
        "--all",
        "-n99",
        "--format",
        form,
    )
    with subprocess.Popen(
        line, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        assert len(process.stdout.read(4)) == 4
        process.stdout.close()
        assert [text for text in process.stderr if b"compiling" not in text] == []


@pytest.mark.parametrize("command", ["recommend M --user a", "similar M --item x", "predict M P"])
def test_ids_and_titles_cannot_act_on_a_terminal(command, tmp_path):
    evil = "\x1b[2J\x9b\u202e[red]"
    data = fastrec.as_ratings((["a", "b"], ["x", evil], [1, 5])).with_titles(
        {evil: "\x1b]0;title\x07"}
    )
    fastrec.Baseline().fit(data).save(tmp_path / "M")
    (tmp_path / "P").write_text(f"user,item\na,{evil}\n", encoding="utf-8")
    screen, terminal = pty.openpty()
    line = [tmp_path / word if word in "MP" else word for word in command.split()]
    python("cli.py", *line, capture_output=False, stdout=terminal)
    shown = os.read(screen, 10_000).decode()
    os.close(screen), os.close(terminal)
    assert r"\x1b[2J\x9b\u202e[red]" in shown
    assert not set(shown) & set("\x1b\x9b\u202e\x07")
