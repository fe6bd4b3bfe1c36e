"""Several models as one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastrec.data.ratings import RatingSet
from fastrec.errors import DataError, SettingError
from fastrec.evaluation.evaluate import HeldOut, hold_out
from fastrec.fitted import Fitted, TrainingData
from fastrec.kernels.layout import Array
from fastrec.models.base import Model
from fastrec.models.ensemble.weighing import greedy_weights, ranking_error, rating_error
from fastrec.models.epoch_model import EpochModel
from fastrec.models.item_item.ease import MOST_ITEMS
from fastrec.models.singles import SINGLES, named
from fastrec.serving.scorer import Scorer
from fastrec.serving.uncertainty import Uncertainty
from fastrec.serving.weighted_sum import mixed
from fastrec.settings import POSITIVE, Kind, setting, several
from fastrec.training.loop import Arrays, Monitor
from fastrec.training.objectives import objective_setting

_FEWEST_TO_WEIGH = 500  # ratings
_VALIDATION_SHARE, _MOST_VALIDATION_ROWS = 0.1, 100_000
_MEMBER = Kind(
    "models, or their names", lambda value: isinstance(value, str | Model | Mapping), str.strip
)
_SHARED = ("threads", "device")
Report = list[dict[str, Any]]


def suits_ease(data: TrainingData) -> bool:
    return len(data.items) <= MOST_ITEMS and data.local_ratings > 0


def _described(model: Model) -> dict[str, Any]:
    """The name and the settings that differ from the usual ones."""
    usual, own = type(model)().stored_params(), model.stored_params()
    changed = {name: own[name] for name in own if own[name] != usual[name] and name not in _SHARED}
    return {"model": model.name, **changed}


def _as_model(member: str | Model | Mapping[str, Any]) -> EpochModel:
    if isinstance(member, Model):
        if type(member) is not SINGLES.get(member.name, type(member)):
            raise SettingError(
                f"a blend keeps its members by name, and would fit {type(member).__name__} as "
                f"{member.name}; pass that model itself"
            )
        member = _described(member)
    settings = {"model": member} if isinstance(member, str) else dict(member)
    return named(SINGLES, settings.pop("model", ""), settings)


@dataclass(kw_only=True, eq=False, repr=False)
class Blend(Model):
    """A weighted mean of other models, weighted on validation rows and then refitted on all rows.

        ẑ = Σ_k w_k ẑ_k        w_k ≥ 0, Σ w_k = 1

    The weights minimise the validation RMSE, or under the ranking objective maximise nDCG@10. A
    member with no weight is dropped. `report_` has each one's error and weight.
    """

    name = "blend"
    takes_features = True

    objective: str = objective_setting()
    members: Sequence[Any] = setting(None, several(_MEMBER), "The models to blend, such as mf,pmf.")
    weights: Sequence[float] = setting(None, several(POSITIVE), "Fixed weights for the members.")

    def check_settings(self) -> None:
        super().check_settings()
        members = list(map(_as_model, self.members or ()))
        if self.weights and len(self.weights) != len(members):
            raise SettingError("weights must be one for each of the members")

    def stored_params(self) -> dict[str, Any]:
        members = self.members and tuple(
            _described(each) if isinstance(each, Model) else each for each in self.members
        )
        return super().stored_params() | {"members": members}

    def ranks(self, data: TrainingData) -> bool:
        asked = (_as_model(each).get_params().get("objective") for each in self.members or ())
        return super().ranks(data) or (self.objective is None and "ranking" in asked)

    def _usual_members(self, data: TrainingData) -> Sequence[Any]:
        if not self.ranks(data):
            return "bayes-mf" if data.local_ratings else "svd++", "semi-ae"
        return ("ease", "mf", "u-autorec")[not suits_ease(data) :]

    def _defaults(self, data: TrainingData) -> dict[str, Any]:
        members = self.members or self._usual_members(data)
        return {
            "objective": "ranking" if self.ranks(data) else "rating",
            "members": members,
            "weights": (1.0,) * len(members),
        }

    def _adapted(self, member: Any, data: TrainingData) -> EpochModel:
        """With the blend's objective, seed and machine, and its epochs if it has none."""
        model, objective = _as_model(member), "ranking" if self.ranks(data) else "rating"
        if objective == "ranking" or "objective" in model.get_params():
            model.set_params(objective=objective).check_settings()
        if not data.local_ratings:
            model.require_cluster()
        return model.set_params(
            seed=(model.seed + self.seed) % 2**63,
            epochs=model.epochs or self.epochs,
            **{name: getattr(self, name) for name in _SHARED},
        )

    def _fit(self, ratings: RatingSet, validation: Any, monitor: Monitor) -> Fitted:
        data = self._know(ratings)
        plan = self.resolved(data)
        members = [self._adapted(member, data) for member in plan.members]
        weights = np.array(plan.weights) / sum(plan.weights)
        errors: list[float] = []
        if not self.weights and len(members) > 1:
            weights, errors = plan._weigh(members, ratings, validation, monitor) or (weights, [])
        fits = [
            members[number]._fit(ratings, None, monitor.within(f"member-{number}"))
            for number in np.flatnonzero(weights)
        ]
        plan.set_params(
            members=tuple({"model": fit.model, **_unshared(fit.settings)} for fit in fits),
            weights=tuple(weights[weights > 0].tolist()),
        )
        arrays = {
            f"member{number}_{name}": array
            for number, fit in enumerate(fits)
            for name, array in fit.arrays.items()
        }
        losses = [loss for fit in fits for loss in fit.losses]
        report = _report(members, weights, errors) + self._left_out(data)
        given, used = self.stored_params(), plan.stored_params()
        return Fitted(
            self.name,
            given,
            used,
            data.with_history_of(ratings),
            arrays,
            losses,
            errors[-1:],
            len(losses),
            report=tuple(report),
        )

    def _left_out(self, data: TrainingData) -> Report:
        return []

    def _weigh(
        self, members: list[EpochModel], ratings: RatingSet, validation: Any, monitor: Monitor
    ) -> tuple[Array, list[float]] | None:
        """The weights, and the error of each member and of the blend; None if rows are too few."""
        if validation is None:
            if len(ratings) < _FEWEST_TO_WEIGH:
                return None
            validation = min(_VALIDATION_SHARE, _MOST_VALIDATION_ROWS / len(ratings))
        training, validation = hold_out(ratings, validation, self.seed)
        data = TrainingData.of(training, True)
        try:
            rows = HeldOut.of(validation, data)
            if self.ranks(data):
                rows.relevant(data.scale.liked)
            members[0]._know(training)
        except DataError:
            if training is ratings:  # the user's own validation rows
                raise
            return None
        trials = []
        for number, member in enumerate(members):
            fit = member._fit(training, None, monitor.within(f"trial-{number}"))
            trials.append(member.clone(**fit.settings)._predictor(data, fit.arrays))
        measure = ranking_error if self.ranks(data) else rating_error
        error = measure(trials, rows, self.open_device())
        weights = greedy_weights(error, len(members))
        return weights, [error(each) for each in (*np.eye(len(members)), weights)]

    def _parts(self, data: TrainingData) -> Iterator[tuple[str, Model, TrainingData]]:
        for number, member in enumerate(map(_as_model, self.members)):
            yield f"member{number}_", member, member.view_of(data)

    def _check_plan(self, given: Self, data: TrainingData) -> None:
        if not (self.objective and self.members and self.weights):
            raise DataError("a setting has no value")
        for _, member, view in self._parts(data):
            member._check_plan(member, view)

    def _shapes(self, data: TrainingData) -> dict[str, tuple[int, ...]]:
        return {
            prefix + name: shape
            for prefix, member, view in self._parts(data)
            for name, shape in member._shapes(view).items()
        }

    def _scorer(self, data: TrainingData, arrays: Arrays) -> Scorer:
        forms = [
            member._predictor(data, _under(prefix, arrays)).form
            for prefix, member, _ in self._parts(data)
        ]
        return mixed(forms, self.weights)

    def _uncertainty(self, arrays: Arrays) -> Uncertainty | None:
        found = (
            _as_model(member)._uncertainty(_under(f"member{number}_", arrays))
            for number, member in enumerate(self.members)
        )
        return next(filter(None, found), None)


def _unshared(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in _SHARED}


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def _report(members: list[EpochModel], weights: Array, errors: list[float]) -> Report:
    report: Report = []
    for number, member in enumerate(members):
        settings = _described(member.clone(seed=0))
        if not errors:
            reason = "not weighed on validation rows"
        elif not weights[number]:
            reason = "adds nothing to the others"
        else:
            reason = (
                "best alone" if number == np.argmin(errors[:-1]) else "lowers the blend's error"
            )
        error = errors[number] if errors else None
        report.append(entry(settings, reason, float(weights[number]), error))
    return report


def entry(
    member: Mapping[str, Any], reason: str, weight: float = 0.0, error: float | None = None
) -> dict[str, Any]:
    """A row of `report_`."""
    settings = {name: member[name] for name in member if name not in ("model", "objective")}
    return {
        "model": member["model"],
        "settings": settings,
        "validation_error": error,
        "weight": weight,
        "reason": reason,
    }
