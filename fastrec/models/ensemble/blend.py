"""Several models as one."""

from collections.abc import Mapping, Sequence

import numpy as np

from fastrec.data import splits
from fastrec.data.ratings import Ratings, RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.errors import SettingError
from fastrec.kernels.layout import FloatVector
from fastrec.models.base import Model
from fastrec.models.ensemble.weighing import greedy_weights, ranking_error, rating_error
from fastrec.models.item_item.ease import suits_ease
from fastrec.models.registry import create
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.serving.weighted_sum import weighted_sum
from fastrec.settings import POSITIVE, Kind, Settings, chosen, setting, several
from fastrec.storage.fitted import Fitted, Parts, ReportRow, Shapes
from fastrec.training.loop import Monitor
from fastrec.training.objectives import objective_setting
from fastrec.training.validation import Trial, Validation

Member = str | Model | Mapping[str, object]  # a name, a model, or its settings and its "model"
_MEMBER = Kind(
    "models, or their names", lambda value: isinstance(value, str | Model | Mapping), str.strip
)
_MEMBERS = several(_MEMBER), "The models to blend, such as mf,pmf."
_WEIGHTS = several(POSITIVE), "Fixed weights for the members."
_SHARED_SETTINGS = ("threads", "device", "include_seen")  # members take these from the blend


def _described(model: Model, settings: Settings | None = None) -> Settings:
    """The name, and `settings` or else those that differ from the usual ones."""
    usual, own = type(model)().stored_params(), model.stored_params()
    settings = settings or {name: own[name] for name in own if own[name] != usual[name]}
    kept = {name: value for name, value in settings.items() if name not in _SHARED_SETTINGS}
    return {"model": model.name} | kept


def _as_model(member: Member) -> Model:
    """A new, unfitted model for this member, checked to be one that a blend can hold."""
    if isinstance(member, Model):
        (model := member.clone()).check_settings()
    else:
        settings = {"model": member} if isinstance(member, str) else dict(member)
        model = create(str(settings.pop("model", "")), **settings)
    if isinstance(model, Blend):
        raise SettingError(f"there is no model {model.name!r} among those that a blend can hold")
    for method in filter(model.overrides, ("predict", "recommend", "recommend_array")):
        raise SettingError(
            f"a blend adds up its members' scorers, and would ignore {type(model).__name__}'s own "
            f"{method}; override _scorer instead"
        )
    return model


def _fitted(
    member: Model, ratings: RatingSet, monitor: Monitor, part: str, checks: Ratings | None = None
) -> Model:
    """A fitted copy, whose checkpoint is in the subfolder `part`."""
    folder = monitor.checkpoint and monitor.checkpoint / part
    return member.clone().fit(
        ratings,
        validation=checks,
        callback=monitor.callback,
        progress=monitor.progress,
        checkpoint=folder,
        resume=monitor.resume,
    )


class Blend(Model):
    """A weighted mean of other models, weighted on validation rows and then refitted on all rows.

        ẑ = Σ_k w_k ẑ_k        w_k ≥ 0, Σ w_k = 1

    The weights minimise the validation RMSE, or under the ranking objective maximise nDCG@10. A
    member with no weight is dropped. `report_` has each one's error and weight.

    Parameters
    ----------
    members : sequence, optional
        Each is a name, a model, or a dict of its settings with its name under "model". By default
        `bayes-mf` and `semi-ae`, or for ranking `mf`, `u-autorec` and `ease`, which on large data
        gives way to `graph-filter`.
    weights : sequence of float, optional
        Fixed weights, one for each member. Then no validation rows are needed.
    split : {"random", "user", "time", "last"}, default "random"
        How the validation rows are held out, as in `Ratings.split`: a tenth, or each user's last.
    objective : {"rating", "ranking"}, optional
        By default "ranking" for data without ratings or if a member asks for it.
    epochs : int, optional
        For the members that do not give their own.
    patience, seed, threads, device, include_seen
        As in `Model`. The members add its `seed` to theirs, and use its values of the last three.

    Attributes
    ----------
    report_ : list of dict
        For each model given: `model`, `settings`, `validation_error`, `weight` and `reason`.
    settings_ : dict
        Its `members` and `weights` are those that were kept.

    Examples
    --------
    >>> blend = fastrec.Blend(members=["baseline", "mf"], weights=[1, 3])
    >>> [row["weight"] for row in blend.fit(fastrec.synthetic_ratings()).report_]
    [0.25, 0.75]
    """

    name = "blend"
    takes_features = takes_cluster = True

    objective: str | None = objective_setting()
    members: Sequence[Member] | None = setting(None, *_MEMBERS)
    weights: Sequence[float] | None = setting(None, *_WEIGHTS)
    split: str = setting("random", splits.KIND, "How to hold out the rows that weigh the members.")

    report_ = Learned[list[ReportRow]]()

    def check_settings(self) -> None:
        """Raise `SettingError` for a bad setting of the blend's or of a member's."""
        super().check_settings()
        members = list(map(_as_model, self.members or ()))
        if self.weights and len(self.weights) != len(members):
            raise SettingError("weights must be one for each of the members")

    def stored_params(self) -> Settings:
        """`get_params` in the types that JSON has, with a dict for each member that is a model."""
        members = self.members and tuple(
            _described(each) if isinstance(each, Model) else each for each in self.members
        )
        return super().stored_params() | {"members": members}

    def ranks(self, data: TrainingData) -> bool:
        """Whether a fit on `data` has the ranking objective, which a member may ask for."""
        asked = (_as_model(each).get_params().get("objective") for each in self.members or ())
        return super().ranks(data) or (self.objective is None and "ranking" in asked)

    def only_rates(self) -> bool:
        """Whether it predicts ratings whatever the data, as it must if a member does."""
        members = map(_as_model, self.members or ())
        return super().only_rates() or (not self.objective and any(map(Model.only_rates, members)))

    def _usual_members(self, data: TrainingData) -> Sequence[Member]:
        if not self.ranks(data):
            return "bayes-mf" if data.local_ratings else "svd++", "semi-ae"
        if not data.local_ratings:
            return "mf", "u-autorec"
        return "ease" if suits_ease(*data.history.shape) else "graph-filter", "mf", "u-autorec"

    def _defaults(self, data: TrainingData) -> Settings:
        members = self.members or self._usual_members(data)
        objective = "ranking" if self.ranks(data) else "rating"
        return {"objective": objective, "members": members, "weights": (1.0,) * len(members)}

    def _adapted(self, member: Member, data: TrainingData) -> Model:
        """The member with the blend's objective, seed and machine, and epochs if it has none."""
        model, objective = _as_model(member), "ranking" if self.ranks(data) else "rating"
        if objective == "ranking" or "objective" in model.get_params():
            model.set_params(objective=objective)
        model.set_params(seed=(model.seed + self.seed) % 2**63, epochs=model.epochs or self.epochs)
        model.set_params(threads=self.threads, device=self.device, include_seen=self.include_seen)
        model.check_can_fit(cluster=not data.local_ratings)
        return model

    def _fit(
        self,
        ratings: RatingSet,
        validation: "Validation | None",
        split: str | None,
        monitor: Monitor,
    ) -> Fitted:
        ratings = ratings.compacted()  # so that the members share one copy of the times
        data = self.training_data(ratings).with_history_of(ratings)
        used = self.resolved(data).get_params()
        used["split"] = split or self.split
        members = [self._adapted(member, data) for member in used["members"]]
        weights, errors = np.array(used["weights"]) / sum(used["weights"]), list[float]()
        if not self.weights and len(members) > 1:
            weighed = self._weigh(members, ratings, validation, used["split"], monitor)
            weights, errors = weighed or (weights, [])
        kept = [
            _fitted(members[at], ratings, monitor, f"member-{at}") for at in np.flatnonzero(weights)
        ]
        used["members"] = tuple(_described(member, member.settings_) for member in kept)
        used["weights"] = tuple(weights[weights > 0].tolist())
        learned = {f"member{number}": member for number, member in enumerate(kept)}
        losses = [loss for member in kept for loss in member.loss_history_]
        report = (*_report(members, weights, errors), *self._left_out(data))
        record = losses, errors[-1:], len(losses)
        return Fitted(self.name, self.stored_params(), used, data, learned, *record, report=report)

    def _left_out(self, data: TrainingData) -> list[ReportRow]:
        """Rows of `report_` for models that were considered and never fitted."""
        return []

    def _weigh(
        self,
        members: list[Model],
        ratings: RatingSet,
        validation: "Validation | None",
        split: str,
        monitor: Monitor,
    ) -> tuple[FloatVector, list[float]] | None:
        """The weights, and the error of each member and of the blend; None if rows are too few.

        The members keep the settings that they chose on validation rows.
        """
        ranks = members[0].get_params().get("objective") == "ranking"
        trial = Trial.of(
            ratings, self.seed, self.include_seen, ranks=ranks, validation=validation, by=split
        )
        if not trial:
            return None
        predictors, device = [], self.open_device()
        for number, member in enumerate(members):
            checks = trial.rows.ratings if member.validated else None
            tried = _fitted(member, trial.training, monitor, f"trial-{number}", checks)
            names = {*member.validated, "popularity_weight"} & tried.settings_.keys()
            member.set_params(**{name: tried.settings_[name] for name in names})
            predictors.append(tried.predictor_for(trial.data))
        if ranks:
            error, units = ranking_error(predictors, trial.rows, device)
        else:
            error, units = rating_error(predictors, trial.rows, device), np.ones(len(members))
        weights = greedy_weights(error, len(members), self._kept(members, trial.data))
        errors = [error(each) for each in (*np.eye(len(members)), weights)]
        return weights / units / np.sum(weights / units) if ranks else weights, errors

    def _kept(self, members: list[Model], data: TrainingData) -> list[int]:
        """The members of which one gets a weight in any case."""
        return []

    def _shapes(self, data: TrainingData) -> Shapes:
        return {f"member{number}": Model for number in range(len(chosen(self.weights)))}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        scorers = [member.predictor_for(data).scorer for member in learned.values()]
        return weighted_sum(scorers, chosen(self.weights), len(data.items))


def _report(members: list[Model], weights: FloatVector, errors: list[float]) -> list[ReportRow]:
    report: list[ReportRow] = []
    for number, member in enumerate(members):
        settings = _described(member.clone(seed=0))
        if not errors:
            reason = "not weighed on validation rows"
        elif not weights[number]:
            reason = "adds nothing to the others"
        elif number == np.argmin(errors[:-1]):
            reason = "best alone"
        else:
            reason = "lowers the blend's error"
        error = errors[number] if errors else None
        report.append(report_row(settings, reason, float(weights[number]), error))
    return report


def report_row(
    member: Settings, reason: str, weight: float = 0.0, error: float | None = None
) -> ReportRow:
    """A row of `report_`."""
    settings = {name: member[name] for name in member if name not in ("model", "objective")}
    model = member["model"]
    return ReportRow(
        model=model, settings=settings, validation_error=error, weight=weight, reason=reason
    )
