"""scikit-learn's tools, on a two-column X."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.validation import check_is_fitted

import fastrec
from tests.models_by_kind import EVERY_KIND, fitted, unfitted
from tests.support import python, triples

FOLDS = KFold(2, shuffle=True, random_state=0)


@pytest.fixture(scope="module")
def xy(split):
    users, items, values = triples(split[0])
    return np.column_stack([users, items]), values


@EVERY_KIND
def test_clone_and_check_is_fitted(kind):
    check_is_fitted(model := fitted(kind))
    assert clone(model).get_params() == unfitted(kind).get_params()
    with pytest.raises(NotFittedError):
        check_is_fitted(clone(model))


def test_a_grid_search_finds_the_better_setting(xy):
    search = GridSearchCV(fastrec.BiasedSVD(), {"factors": [1, 8]}, cv=FOLDS).fit(*xy)
    assert search.best_params_ == {"factors": 8}
    assert search.score(*xy) == pytest.approx(r2_score(xy[1], search.predict(xy[0])), abs=1e-6)
    errors = cross_val_score(
        make_pipeline(fastrec.MF()), *xy, cv=FOLDS, scoring="neg_mean_squared_error"
    )
    predictions = cross_val_predict(fastrec.MF(), *xy, cv=FOLDS)
    assert -errors.mean() == pytest.approx(np.mean((predictions - xy[1]) ** 2))


def test_a_log_needs_no_y_and_scores_its_lists(xy):
    (train, test), _ = FOLDS.split(xy[0])
    wanted = fastrec.evaluate(fastrec.EASE().fit(tuple(xy[0][train].T)), tuple(xy[0][test].T))
    assert cross_val_score(fastrec.EASE(), xy[0], cv=FOLDS)[0] == pytest.approx(wanted["ndcg"])


def test_x_may_be_a_frame_with_named_columns_or_a_list(xy):
    (pairs, y), model = xy, fastrec.Baseline()
    wanted = model.fit(pairs, y).predict(*pairs.T)
    frame = pd.DataFrame({"movie": pairs[:, 1], "user": pairs[:, 0]})
    for form in (frame, pairs.astype(float), pairs.tolist()):
        np.testing.assert_array_equal(model.fit(form, pd.Series(y)).predict(form), wanted)
    with pytest.raises(fastrec.DataError, match="two columns"):
        model.predict([1, 2])
    with pytest.raises(fastrec.DataError, match="a rating for each"):
        model.fit(pairs, y[1:])


def test_fastrec_does_not_import_it():
    python("-c", "import sys, fastrec; fastrec.MF(); assert 'sklearn' not in sys.modules")
