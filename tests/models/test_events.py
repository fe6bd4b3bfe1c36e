"""What every ranking model makes of repeats, weights, dislikes and low ratings."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastrec
from fastrec.commands import main
from fastrec.data.training_data import TrainingData
from tests.models_by_kind import RANKERS

PERSONAL = [name for name in RANKERS if name not in ("popular", "auto", "blend")]
EVENTS = st.lists(
    st.tuples(st.integers(0, 3), st.integers(0, 3), st.sampled_from([-3, -1, 1, 2, 15])), min_size=1
)


def log(rows):
    return fastrec.as_ratings(pd.DataFrame(rows, columns=["user", "item", "quantity"]))


def camps():
    """Even users take items below 10, and odd ones those from 10 to 19."""
    rng = np.random.default_rng(0)
    return [(user, item + user % 2 * 10, 1) for user in range(200) for item in rng.choice(10, 6)]


@pytest.mark.parametrize("name", PERSONAL)
def test_repeats_outweigh_a_bulk_order_and_a_dislike_counts_against(name):
    model = fastrec.create(name).fit(log(camps()))

    def lean(items):
        """How far the first camp's items are ahead."""
        scores = model.recommend_for(items, n=20).set_index("item")["score"]
        return scores[[*range(1, 10)]].mean() - scores[[*range(11, 20)]].mean()

    assert lean([0] * 6 + [10]) > 0 > lean([10] * 6 + [0])
    assert lean({0: 100, 10: 1}) > 0 > lean({0: 1, 10: 100})
    assert lean({0: 100, 10: 1}) < lean([0] * 6 + [10])
    assert lean({0: -1, 10: 0}) < lean({0: 0, 10: 0}) < lean({0: 1, 10: 0})


@pytest.mark.parametrize("name", PERSONAL)
def test_the_lowest_rating_counts_against(name):
    users, items, _ = map(np.array, zip(*dict.fromkeys(camps()), strict=True))
    stars = np.where(np.arange(len(users)) % 20, 5, 1)
    model = fastrec.create(name, objective="ranking").fit((users, items, stars))

    def lean(items):
        scores = model.recommend_for(items, n=20).set_index("item")["score"]
        return scores[[*range(1, 10)]].mean() - scores[[*range(11, 20)]].mean()

    assert lean({0: 1}) < 0 < lean({0: 5})


def test_strengths_and_targets_by_hand():
    rows = [(0, 0, 15), (0, 1, 1), (0, 1, 1), (0, 1, 1), (0, 1, 1), (0, 2, 15), (0, 2, -15)]
    data = TrainingData.of(log([*rows, (0, 3, -1)]))
    np.testing.assert_allclose(data.history.values, [2, 4, 0, -1], atol=1e-6)
    wanted = [np.log2(1 + 2 / 3), np.log2(1 + 4 / 3), 0, -0.1]
    np.testing.assert_allclose(data.preferences().values, wanted, atol=1e-6)


@pytest.mark.parametrize("name", ["popular", "ease", "item-knn"])
def test_returns_make_no_item_popular(name):
    rows = [(user, "faulty", sign) for user in range(5) for sign in (1, -1)] + [(0, "fine", 1)]
    with pytest.warns(fastrec.FastrecWarning):
        listed = fastrec.create(name).fit(log(rows)).recommend(99)
    assert listed["item"][0] == "fine"


def test_a_log_of_dislikes_alone_is_refused():
    with pytest.raises(fastrec.DataError, match="nothing is liked"):
        fastrec.EASE().fit(log([(0, 0, -1), (1, 1, 0)]))


@given(EVENTS, EVENTS)
def test_an_update_adds_events_as_a_refit_would(first, later):
    first = [(9, 9, 1), *first]
    model = fastrec.Popular().fit(log(first)).update(log(later))
    whole = fastrec.Popular().fit(log(first + later))

    def strengths(model):
        rows = map(model.predictor.history.row, range(len(model.user_ids_)))
        return {
            (user, model.item_ids_[item]): value
            for user, row in zip(model.user_ids_, rows, strict=True)
            for item, value in zip(*row, strict=True)
        }

    assert strengths(model) == pytest.approx(strengths(whole), abs=1e-4)


def test_a_saved_model_goes_on_counting_events(tmp_path):
    model = fastrec.MF().fit(log(camps())).update(log([(0, 11, 30)]))
    model.save(tmp_path / "model")
    more = ([0, 0], [11, 11], [2, 3])
    loaded = fastrec.load(tmp_path / "model").update(more)
    pd.testing.assert_frame_equal(loaded.recommend(0), model.update(more).recommend(0))


def test_a_rating_model_reads_counts_as_ratings():
    with pytest.warns(fastrec.FastrecWarning, match="1 earlier rating"):
        model = fastrec.Baseline().fit(log([(0, 0, 2), (0, 0, 7), (1, 0, 4), (1, 1, 1)]))
    assert model.scale_ == (1, 7)


def test_a_rating_model_predicts_the_total_of_typed_events():
    table = pd.DataFrame({"user": [0, 0, 1], "item": 0, "event": ["view", "buy", "view"]})
    data = fastrec.as_ratings(table, event_weights={"view": 1, "buy": 5})
    assert fastrec.Baseline().fit(data).scale_ == (1, 6)


def test_the_command_adds_a_few_small_counts_as_events(tmp_path):
    path, more = str(tmp_path / "model"), tmp_path / "more.csv"
    fastrec.Popular().fit(log([(0, 0, 1), (1, 1, 1)])).save(path)
    more.write_text("user,item,value\n0,1,15\n0,1,1\n")
    main.run(["update", path, str(more), "--out", path])
    assert fastrec.load(path).predictor.history.row(0)[1].tolist() == pytest.approx([1, 3])


def test_a_model_that_needs_events_gets_their_repeats():
    data = TrainingData.of(log([(0, 1, 2), (0, 0, 1), (0, 1, 5)]), with_times=True)
    events = data.events()
    assert (events.items.tolist(), events.weights.tolist()) == ([0, 1, 1], [1, 2, 5])
    assert len(data.to_ratings()) == 3


def test_a_blend_of_rating_models_reads_counts_as_ratings():
    model = fastrec.Blend(members=["baseline", "mf"]).fit(log([(0, 0, 2), (1, 0, 40), (1, 1, 1)]))
    assert model.settings_["objective"] == "rating"
