"""What every model promises."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse
import sklearn.base
import threadpoolctl

import fastrec
from fastrec.kernels.cpu.runtime import threads as sharing
from fastrec.models.registry import MODELS
from tests.models_by_kind import RATERS, brief, create, create_for_ratings
from tests.support import assert_same_bits, assert_the_same_in_a_new_process, bias_rmse, triples


@pytest.fixture(scope="module", params=MODELS)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name, split):
    return create(name).fit(split[0])


@pytest.fixture(scope="module")
def brief_model(name, split):
    return brief(name).fit(split[0])


@pytest.fixture
def rates(name):
    if name not in RATERS:
        pytest.skip(f"{name} only ranks")


def with_setting(name, **choices):
    """The model with whichever of these settings it has."""
    known = create(name).get_params()
    if not choices.keys() & known.keys():
        pytest.skip(f"{name} has none of {list(choices)}")
    return fastrec.create(name, **{key: choices[key] for key in choices.keys() & known.keys()})


@pytest.mark.usefixtures("rates")
def test_predictions_are_accurate_and_within_the_scale(model, split):
    users, items, values = triples(split[1])
    predictions = model.predict(users, items)
    assert predictions.min() >= 1
    assert predictions.max() <= 5
    result = fastrec.evaluate(model, split[1])
    assert result["rmse"] == pytest.approx(np.sqrt(np.mean((predictions - values) ** 2)))
    assert result["mae"] == pytest.approx(np.mean(abs(predictions - values)))
    assert result["rmse"] < bias_rmse(*split) * (1.003 if model.name == "baseline" else 0.95)


@pytest.mark.parametrize(
    "shape",
    [
        {"scale": (-10, 10), "step": None},
        {"scale": (0, 1), "step": None},
        {"scale": (0, 1), "step": 1},
        {"scale": (0, 1e6), "step": None, "users": 2000, "items": 40},
        {"users": 6000, "items": 4000},
        {"noise": 2},
        {"scale": (1000, 1004)},
        {"scale": (-9, -5)},
    ],
    ids=str,
)
@pytest.mark.usefixtures("rates")
def test_defaults_are_no_worse_than_biases_on_other_data(name, shape):
    size = {"users": 400, "items": 300, "count": 30_000, "seed": 5}
    train, test = fastrec.synthetic_ratings(**size | shape).split(0.2)
    rmse = fastrec.evaluate(create_for_ratings(name).fit(train), test)["rmse"]
    assert rmse <= 1.003 * bias_rmse(train, test)


@pytest.mark.parametrize("tail", ["counts", "rare", "a handful"])
@pytest.mark.usefixtures("rates")
def test_heavy_tails_train_at_default_settings(name, split, tail):
    users, items, stars = triples(split[0])
    noise = np.random.default_rng(0).standard_normal(len(stars))
    values = {
        "counts": np.exp(stars + 2 * noise),
        "rare": 100.0 * (stars + noise > 6.6),
        "a handful": 100.0 * (stars + noise > 7.7),
    }[tail]
    model = create_for_ratings(name).fit(fastrec.as_ratings((users, items, values), kind="ratings"))
    assert np.mean((model.predict(users, items) - values) ** 2) < 0.995 * values.var()
    if tail != "a handful":  # which are too few to tell anything of other pairs
        users, items, stars = triples(split[1])
        assert np.corrcoef(model.predict(users, items), stars)[0, 1] > 0.2


@pytest.mark.usefixtures("rates")
def test_a_wild_outlier_does_not_spoil_the_other_predictions(name, model, split):
    users, items, values = triples(split[0])
    spoiled = create(name).fit((users, items, np.append(values[:-1], 99_999)))
    clean = fastrec.evaluate(model, split[1])["rmse"]
    assert fastrec.evaluate(spoiled, split[1])["rmse"] < 1.05 * clean


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_one_seed_gives_the_same_bits_on_any_threads(
    name, brief_model, split, threads, monkeypatch
):
    monkeypatch.setattr(sharing, "LEAST_TASK_WORK", 1000)
    assert_same_bits(brief_model, brief(name, threads=threads).fit(split[0]))


def test_another_seed_gives_another_model(name, brief_model, split):
    other, pairs = brief(name, seed=1).fit(split[0]), triples(split[1])[:2]
    assert np.array_equal(brief_model.predict(*pairs), other.predict(*pairs)) == (
        not issubclass(
            MODELS[name],
            fastrec.EpochModel
            | fastrec.Blend
            | fastrec.GraphFilter
            | fastrec.NextItem
            | fastrec.Reranker,
        )
        or name == "baseline"
    )


def test_every_form_of_the_same_ratings_gives_the_same_model(name, brief_model, split):
    users, items, values = (column[::-1] for column in triples(split[0]))
    coo = scipy.sparse.coo_array((values, (users, items)))
    wide, unsorted = coo.tocsr(), coo.tocsr()
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    for start, stop in zip(unsorted.indptr, unsorted.indptr[1:], strict=False):
        for array in (unsorted.indices, unsorted.data):
            array[start:stop] = array[start:stop][::-1].copy()
    before = unsorted.indices.copy()
    text = users.astype(str), items.astype(str).tolist(), values.tolist()
    frame = split[0].to_frame()[["rating", "item", "user"]]
    for data in (coo, coo.tocsc(), wide, unsorted, scipy.sparse.lil_matrix(coo), text, frame):
        assert_same_bits(brief_model, brief(name).fit(data))
    np.testing.assert_array_equal(unsorted.indices, before)


@pytest.mark.usefixtures("rates")
def test_an_id_is_the_same_in_any_type(name):
    model = create(name).fit((["1", "1", "2", "2", "01"], list("xyxyx"), [5, 5, 1, 1, 1]))
    scores = [model.predict([one], ["x"])[0] for one in ("1", 1, np.int32(1), np.int64(1), 1.0)]
    assert len(set(scores)) == 1
    assert scores[0] > max(model.predict(["2", "01"], "x"))
    assert model.user_ids_.tolist() == ["1", "2", "01"]


def test_zeros_are_ratings(name):
    data = scipy.sparse.coo_array(([0, 0, 3], ([0, 0, 1], [0, 1, 0])))
    model = create(name).fit(data)
    assert (model.mean_, model.scale_) == (1, (0, 3))
    assert np.isfinite(model.predict([0, 0, 1, 1], [0, 1, 0, 1])).all()


@pytest.mark.parametrize("constant", [5, 0, -2])
@pytest.mark.usefixtures("rates")
def test_constant_ratings_fill_the_empty_cells(name, constant):
    model = create(name).fit(([0, 0, 1, 1, 2, 2], [0, 1, 1, 2, 2, 0], [constant] * 6))
    np.testing.assert_allclose(model.predict([0, 1, 2], [2, 0, 1], clip=False), constant, atol=0.1)


@pytest.mark.usefixtures("rates")
def test_one_rating_is_enough(name):
    assert create(name).fit((["a"], ["x"], [4])).predict("a", "x").tolist() == [4]


def test_more_units_than_users_or_items(name):
    model = with_setting(name, hidden=300, factors=100).fit((list("aab"), list("xyx"), [1, 2, 5]))
    assert np.isfinite(model.predict(list("abb"), list("xxy"), clip=False)).all()


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("rate", [10.0, 1e4, 1e30, 1e300])
def test_a_rate_far_too_high_is_an_error_that_names_the_remedy(name, split, optimizer, rate):
    model = with_setting(name, learning_rate=rate, optimizer=optimizer)
    with pytest.raises(fastrec.DivergenceError, match="learning_rate"):
        model.fit(split[0])
    with pytest.raises(fastrec.NotFittedError):
        model.predict(1, 1)


@pytest.mark.usefixtures("rates")
def test_unknown_ids(model):
    users, items = ["?", 1, "?", 1], [1, "?", "?", 1]
    with pytest.warns(fastrec.FastrecWarning, match="3 of 4 pairs") as caught:
        fallback = model.predict(users, items)
    assert [warning.filename for warning in caught] == [__file__]
    if hasattr(model, "user_biases_"):
        wanted = model.mean_ + np.array([model.item_biases_[0], model.user_biases_[0], 0])
        np.testing.assert_allclose(fallback[:3], wanted, atol=1e-5)
    else:
        users_mean = np.average(
            model.predict(model.user_ids_, 1), weights=model.fitted.data.history.row_counts()
        )
        items_mean = np.average(model.predict(1, model.item_ids_), weights=model.item_counts_)
        np.testing.assert_allclose(fallback[:3], [users_mean, items_mean, model.mean_], atol=0.1)
    np.testing.assert_array_equal(
        model.predict(users, items, unknown="nan"), [np.nan] * 3 + [fallback[3]]
    )
    with pytest.raises(fastrec.UnknownIdError, match=r"user '\?'"):
        model.predict(users, items, unknown="error")


@pytest.mark.usefixtures("rates")
def test_evaluate_counts_unseen_rows_and_refuses_wholly_foreign_ones(model):
    result = fastrec.evaluate(model, (["?", 1, "?", 1], [1, "?", "?", 1], [2, 3, 4, 5]), k=0)
    assert np.isfinite(result.pop("rmse") + result.pop("mae"))
    assert result == {"rows": 4, "unseen": 3, "unseen_users": 2, "unseen_items": 2}
    with pytest.raises(fastrec.DataError, match="no user and no item"):
        fastrec.evaluate(model, (["?"], ["!"], [3]))


@pytest.mark.usefixtures("rates")
def test_test_ratings_that_happen_to_be_1_are_still_ratings(model):
    result = fastrec.evaluate(model, ([1], [2], [1]))
    assert result["rmse"] == pytest.approx(model.predict(1, 2)[0] - 1)
    assert "ndcg" not in result


def test_shapes_of_pairs(model):
    assert model.predict([], []).shape == (0,)
    np.testing.assert_array_equal(model.predict(1, range(1, 4)), model.predict([1] * 3, [1, 2, 3]))
    with pytest.raises(fastrec.DataError, match="2 users but 3 items"):
        model.predict([1, 2], [1, 2, 3])


def leaks(name, fit):
    """Whether what `fit(model, source, train)` predicts depends on the source's test ratings."""
    users, items, values = triples(fastrec.synthetic_ratings(40, 30, 700))
    numbered = fastrec.as_ratings((users, items, np.arange(len(values))))
    held_out = numbered.split(0.1)[1].values.astype(int)
    altered, predictions = values.copy(), []
    altered[held_out] = 20 - 3 * values[held_out]
    for ratings in (values, altered):
        source = fastrec.as_ratings((users, items, ratings))
        train, test = source.split(0.1)
        assert sorted(test.values) == sorted(ratings[held_out])
        model = fit(brief(name), source, train)
        fastrec.evaluate(model, test, include_seen=True)
        predictions.append(model.predict(users, items, unknown="nan"))
    return not np.array_equal(*predictions, equal_nan=True)


def test_a_test_rating_changes_no_prediction(name):
    assert not leaks(name, lambda model, _, train: model.fit(train, validation=0.2))


def test_a_leak_would_be_seen(name):
    assert leaks(name, lambda model, source, _: model.fit(source))


def test_a_leak_of_the_mean_alone_would_be_seen():
    def fit(model, source, train):
        users, items, values = triples(train)
        return model.fit((users, items, values - source.values.mean()))

    assert leaks("baseline", fit)


def test_saved_or_pickled_models_are_whole_in_a_new_process(tmp_path, pytestconfig):
    if pytestconfig.getoption("gpu"):
        pytest.skip("the new process scores on the CPU, which rounds differently")
    data = fastrec.as_ratings((["007", "Zoë", 7, 10**20], [1, 1, 2, 2], [1, 2, 4, 5]))
    models = [brief(name).fit(data.with_titles({1: "One", 3: "Unrated"})) for name in MODELS]
    description = (
        "m, m.user_ids_.tolist(), m.item_ids_.tolist(), m.item_counts_.tolist(), m.titles_,"
        "m.settings_, m.loss_history_, m.fitted.data.history.values.tolist(),"
        "m.predict(m.user_ids_, 2).tolist()"
    )
    assert_the_same_in_a_new_process(models, description, tmp_path)
    for model in models:
        assert model.user_ids_.tolist() == [7, "007", "Zoë", 10**20]
        assert model.titles_ == {"1": "One"}


def test_scikit_learn_habits(name, brief_model, split):
    twin = sklearn.base.clone(brief_model)
    assert twin.get_params() == brief_model.get_params()
    assert {"seed": 0, "threads": None, "device": "cpu"}.items() <= twin.get_params().items()
    assert not [key for key in vars(twin) if key.endswith("_")]
    assert twin.set_params(threads=np.int64(1)).fit(split[0]) is twin
    assert_same_bits(brief_model, twin)
    with pytest.raises(fastrec.SettingError, match="no setting 'colour'"):
        twin.set_params(colour=1)


def test_bad_settings_are_named(name, split):
    for setting in create(name).get_params():
        for value in (-2, "many", float("nan"), [[]]):
            with pytest.raises(fastrec.SettingError, match=f"{setting} must be"):
                MODELS[name](**{setting: value}).fit(split[0])


def test_threads_may_fit_and_predict_at_once(name, brief_model, split):
    model, pairs = brief_model, triples(split[1])[:2]

    def work(number):
        return (model if number % 2 else brief(name).fit(split[0])).predict(*pairs)

    with ThreadPoolExecutor(8) as pool:
        for predictions in pool.map(work, range(8)):
            np.testing.assert_array_equal(predictions, model.predict(*pairs))


def test_a_fit_is_silent_and_leaves_global_state_alone(name, split, capfd):
    def state():
        threads = [library["num_threads"] for library in threadpoolctl.threadpool_info()]
        return threads, np.geterr(), np.random.get_state()[1].tolist()  # noqa: NPY002

    before = state()
    brief(name).fit(split[0])
    assert state() == before
    assert capfd.readouterr() == ("", "")
