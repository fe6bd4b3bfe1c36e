"""Ways in which recommenders have failed their users, on every model.

The contract, recommending and feature suites hold the others.
"""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse

import fastrec
from fastrec.kernels.cpu.runtime import threads as sharing
from fastrec.models.registry import MODELS
from tests.models_by_kind import RATERS
from tests.support import assert_same_bits, assert_the_same_in_a_new_process, tasteful


@pytest.fixture(params=MODELS)
def model(request):
    return fastrec.create(request.param, epochs=3)


def test_repeats_and_blanks_are_left_out_and_never_summed(model):
    users, items = [0, 0, 1, 1, 0], [0, 1, 0, 1, 0]
    messy = scipy.sparse.coo_array(([1, 2, 3, np.nan, 5], (users, items)))
    with pytest.warns(fastrec.FastrecWarning) as caught:
        model.fit(messy)
    assert (len(caught), model.scale_) == (2, (2, 5))
    assert_same_bits(model, model.clone().fit((users[:3], items[:3], [5, 2, 3])))
    for bad in (np.inf, "five"):
        with pytest.raises(fastrec.DataError, match="row 1"):
            model.fit((["a", "b"], ["x", "x"], [1, bad]))


def test_memory_for_all_lists_does_not_grow_with_users_times_items(model):
    users, count = np.arange(135_000), 4600 if model.name in [*RATERS, "popular"] else 1000
    small = {"factors": 3, "hidden": 3, "time_budget": 1e-3, "members": ["pmf", "baseline"]}
    small |= {"members": ["popular"], "shortlist": 1} if model.name == "reranker" else {}
    model.set_params(**{key: small[key] for key in small.keys() & model.get_params()}, epochs=2)
    model.fit((users, users % count, users % 5 + 1)).recommend(0)
    tracemalloc.start()
    items, _ = model.recommend_array()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert items.shape == (135_000, 10)
    assert peak < 135_000 * 4600 / 5


EVERY_METHOD = """[
    m.predict([1, 2, 0], [3, 0, 4], unknown="nan").tolist(),
    *(each.to_dict("list") for each in (
        m.recommend(n=40), m.recommend_for({1: 5}), m.similar_items(1), m.similar_users(1)
    )),
]"""


def test_every_method_gives_the_same_in_a_new_process_and_on_eight_threads(tmp_path):
    data, users, items = tasteful(30, 20, 300)
    models = [
        fastrec.create(name, epochs=3).fit(data.with_features(users, items)) for name in MODELS
    ]
    for model in models:
        with ThreadPoolExecutor(8) as pool:  # all at once, before anything is cached
            answers = set(pool.map(lambda m: repr(eval(EVERY_METHOD, {"m": m})), [model] * 8))
        assert answers == {repr(eval(EVERY_METHOD, {"m": model}))}, model
    assert_the_same_in_a_new_process(models, EVERY_METHOD, tmp_path)


@pytest.mark.parametrize("name", RATERS)
def test_predictions_above_the_scale_are_ordered_by_their_unclipped_score(name):
    data = fastrec.synthetic_ratings(200, 100, 8000, noise=0.1).to_frame()
    data["rating"] = np.minimum(data["rating"] + 1.5, 5)
    listed = fastrec.create(name, epochs=20).fit(data).recommend(n=5, popularity=0)
    at_the_top = listed[listed["prediction"] == 5].groupby("user")["score"]
    assert at_the_top.size().max() == 5
    assert at_the_top.diff().max() <= 0 > at_the_top.diff().min()


def test_one_thread_means_one_thread(model, split, monkeypatch):
    monkeypatch.setattr(sharing, "LEAST_TASK_WORK", 100)
    monkeypatch.setattr(sharing, "_pool", lambda: pytest.fail("it asked for a second thread"))
    assert len(model.set_params(threads=1).fit(split[0], validation=0.1).similar_users(1)) == 10
