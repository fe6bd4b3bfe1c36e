import sys

import pytest

import fastrec
from fastrec.evaluation import hold_out
from fastrec.models.registry import MODELS


@pytest.mark.parametrize("name", [name for name in MODELS if MODELS[name].search_space])
def test_the_best_settings_give_the_reported_error(name, split, capfd):
    result = fastrec.tune(fastrec.create(name, epochs=3), split[0], trials=3, validation=split[1])
    assert [bool(trial.settings) for trial in result.trials] == [False, True, True]
    measures = fastrec.evaluate(result.model.fit(split[0]), split[1])
    assert result.best.validation_error == pytest.approx(measures.get("rmse", 1 - measures["ndcg"]))
    assert capfd.readouterr() == ("", "")


def test_it_prunes_improves_and_keeps_given_settings(split):
    result = fastrec.tune(fastrec.BiasedSVD(factors=4), split[0], trials=25)
    assert any(trial.validation_error is None for trial in result.trials)
    assert result.best.validation_error < result.trials[0].validation_error
    assert result.model.factors == 4
    training, validation = hold_out(split[0], 0.1, 0)
    assert fastrec.evaluate(result.model.fit(training), validation)["rmse"] == pytest.approx(
        result.best.validation_error
    )


def test_an_interrupted_study_resumes_to_the_same_trials(split, tmp_path):
    def interrupt(trial):
        if trial.number == 11:
            raise KeyboardInterrupt

    options, ran = {"trials": 14, "study": tmp_path / "study"}, []
    with pytest.raises(KeyboardInterrupt):
        fastrec.tune("pmf", split[0], callback=interrupt, **options)
    resumed = fastrec.tune("pmf", split[0], callback=ran.append, **options)
    assert ran == resumed.trials[12:]
    assert resumed.trials == fastrec.tune("pmf", split[0], trials=14).trials
    with pytest.raises(fastrec.SettingError, match="other data or settings"):
        fastrec.tune("pmf", split[1], **options)


def test_what_cannot_be_tuned_is_named(split, tmp_path, monkeypatch):
    (tmp_path / "ratings.csv").write_text("a,x,1")
    with pytest.raises(fastrec.SettingError, match="holds something else"):
        fastrec.tune("mf", split[0], study=tmp_path / "ratings.csv")
    assert (tmp_path / "ratings.csv").read_text() == "a,x,1"
    with pytest.raises(fastrec.SettingError, match="no setting left"):
        fastrec.tune("auto", split[0])
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(fastrec.FastrecError, match=r"pip install.*\[tune\]"):
        fastrec.tune("mf", split[0])
