import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock

import fastrec
from fastrec.evaluation import tune as tuning
from fastrec.evaluation.journal import Journal
from fastrec.models.registry import MODELS
from fastrec.training.validation import hold_out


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


@pytest.fixture
def tuned(split, tmp_path):
    """Runs a small study in `tmp_path / "study"` up to so many trials."""

    def run(trials, **options):
        options = {"study": tmp_path / "study"} | options
        return fastrec.tune(fastrec.create("pmf", epochs=2), split[0], trials=trials, **options)

    return run


def test_a_study_outlives_a_full_disk(tuned, tmp_path):
    resource, ran = pytest.importorskip("resource"), []
    tuned(2)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    room = (tmp_path / "study").stat().st_size + 300  # for a part of the next trial
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(fastrec.SettingError, match="for the study: File too large"):
            tuned(4)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert tuned(4, callback=ran.append).trials == tuned(4, study=None).trials
    assert [trial.number for trial in ran] == [2, 3]


@pytest.mark.parametrize(
    ("kept", "appended_to", "redone"),
    [(None, False, [2]), (-40, False, [1, 2]), (-40, True, [1, 2]), (5, False, [0, 1, 2])],
)
def test_a_journal_that_optuna_wrote_resumes_even_if_cut(
    kept, appended_to, redone, tuned, tmp_path, monkeypatch
):
    file, ran = tmp_path / "study", []
    with monkeypatch.context() as patch:
        lock = JournalFileOpenLock(str(file))
        patch.setattr(tuning, "Journal", lambda path: JournalFileBackend(str(path), lock))
        tuned(2)
    whole = file.read_bytes()
    file.write_bytes(whole[:kept] + appended_to * whole.splitlines(keepends=True)[0])
    assert tuned(3, callback=ran.append).trials == tuned(3, study=None).trials
    assert [trial.number for trial in ran] == redone
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(file)))
    assert len(optuna.load_study(study_name="fastrec", storage=storage).trials) == 3


def test_a_study_needs_no_right_to_make_links(tuned, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EINVAL, "A required privilege is not held by the client")

    monkeypatch.setattr(os, "symlink", refuse)
    assert len(tuned(2).trials) == 2


def test_writers_of_one_journal_lose_no_record(tmp_path):
    def write(number):
        Journal(tmp_path / "study").append_logs([{"op_code": number}])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(20)))
    records = Journal(tmp_path / "study").read_logs(0)
    assert sorted(record["op_code"] for record in records) == list(range(20))


def test_a_study_where_no_file_can_be_is_refused(tuned, tmp_path):
    for place in (tmp_path, tmp_path / "no" / "study", os.devnull):
        with pytest.raises(fastrec.SettingError, match="for the study"):
            tuned(1, study=place)
    assert list(tmp_path.iterdir()) == []


def test_trials_side_by_side_are_those_of_one_thread(split):
    one, many = (fastrec.tune(fastrec.MF(threads=n, epochs=4), split[0], trials=14) for n in (1, 4))
    assert one.trials == many.trials
