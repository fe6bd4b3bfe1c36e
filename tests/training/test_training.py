import numpy as np
import pytest

import fastrec
from tests.support import assert_same_bits, triples


def test_callback_sees_each_epoch_and_the_history_keeps_it(split):
    seen = []
    model = fastrec.IAutoRec(hidden=30, epochs=6).fit(split[0], callback=seen.append)
    assert [(epoch.number, epoch.epochs) for epoch in seen] == [(n, 6) for n in range(1, 7)]
    assert [epoch.loss for epoch in seen] == model.loss_history_
    assert model.loss_history_[-1] < model.loss_history_[0] < split[0].values.var()


def test_callback_stops_the_fit(split):
    model = fastrec.IAutoRec(hidden=30).fit(split[0], callback=lambda epoch: epoch.number == 2)
    assert len(model.loss_history_) == model.best_epoch_ == 2


def test_early_stopping_keeps_the_best_epoch(split):
    train, validation = split
    settings = {"hidden": 200, "epochs": 80, "reg": 0, "learning_rate": 0.02, "patience": 3}
    model = fastrec.UAutoRec(**settings).fit(train, validation=validation)
    history = model.validation_history_
    assert model.best_epoch_ == np.argmin(history) + 1 == len(history) - 3 < 70
    assert fastrec.evaluate(model, validation)["rmse"] == min(history)
    stop = model.best_epoch_
    assert_same_bits(
        model, fastrec.UAutoRec(**settings).fit(train, callback=lambda e: e.number == stop)
    )


def test_a_validation_fraction_does_not_depend_on_the_order_of_rows(split):
    backwards = tuple(column[::-1] for column in triples(split[0]))
    models = [
        fastrec.IAutoRec(hidden=9).fit(data, validation=0.1) for data in (split[0], backwards)
    ]
    assert_same_bits(*models)


def test_ratings_held_out_for_validation_are_not_recommended(split):
    model = fastrec.BiasedSVD().fit(split[0], validation=0.3)
    listed = model.recommend(n=1000).merge(split[0].to_frame(), on=["user", "item"])
    assert listed.empty


def test_progress_goes_to_standard_error(split, capsys):
    fastrec.IAutoRec(hidden=9, epochs=3).fit(split[0], validation=split[1], progress=True)
    output = capsys.readouterr()
    assert not output.out
    assert "3/3" in output.err
    assert "validation error" in output.err


def test_a_failed_refit_leaves_the_model_as_it_was(split):
    model = fastrec.IAutoRec(hidden=(9, 5)).fit(split[0])
    before = model.predict(1, [1, 2])
    with pytest.raises(fastrec.DivergenceError):
        model.set_params(learning_rate=1e9, hidden=4, residual=False).fit(split[0])
    np.testing.assert_array_equal(model.predict(1, [1, 2]), before)
