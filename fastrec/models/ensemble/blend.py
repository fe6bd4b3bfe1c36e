"""Several models as one."""

from collections.abc import Sequence

import numpy as np

from fastrec.data.ratings import RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.errors import SettingError
from fastrec.kernels.layout import FloatVector
from fastrec.models.base import Model
from fastrec.models.ensemble.base import (
    Ensemble,
    Member,
    as_model,
    described,
    fitted_copies,
    keep_choices,
)
from fastrec.models.ensemble.weighing import Error, greedy_weights, ranking_error, rating_error
from fastrec.models.fitting import require_alike
from fastrec.models.item_item.ease import suits_ease
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.serving.weighted_sum import joined, weighted_sum
from fastrec.settings import POSITIVE, Settings, chosen, setting, several
from fastrec.storage.fitted import Fitted, Parts, ReportRow, Shapes
from fastrec.storage.tensors import Tensors
from fastrec.training.loop import Monitor
from fastrec.training.objectives import objective_setting
from fastrec.training.validation import Trial, Validation


class Blend(Ensemble):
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
    split : {"random", "user", "time", "last"}, optional
        How the validation rows are held out, as in `Ratings.split`: a tenth, or each user's last.
        By default by time for events with times, and else at random.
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
    takes_cluster = True

    objective: str | None = objective_setting()
    weights: Sequence[float] | None = setting(
        None, several(POSITIVE), "Fixed weights for the members."
    )

    report_ = Learned[list[ReportRow]]()

    def check_settings(self) -> None:
        """Raise `SettingError` for a bad setting of the blend's or of a member's."""
        super().check_settings()
        if self.weights and len(self.weights) != len(self.members or ()):
            raise SettingError("weights must be one for each of the members")

    def ranks(self, data: TrainingData) -> bool:
        """Whether a fit on `data` has the ranking objective, which a member may ask for."""
        asked = (as_model(each).get_params().get("objective") for each in self.members or ())
        return super().ranks(data) or (self.objective is None and "ranking" in asked)

    def only_rates(self) -> bool:
        """Whether it predicts ratings whatever the data, as it must if a member does."""
        members = map(as_model, self.members or ())
        return super().only_rates() or (not self.objective and any(map(Model.only_rates, members)))

    def _usual_members(self, data: TrainingData) -> Sequence[Member]:
        if not self.ranks(data):
            return "bayes-mf" if data.local_ratings else "svd++", "semi-ae"
        if not data.local_ratings:
            return "mf", "u-autorec"
        return "ease" if suits_ease(*data.history.shape) else "graph-filter", "mf", "u-autorec"

    def _defaults(self, data: TrainingData) -> Settings:
        usual, objective = super()._defaults(data), "ranking" if self.ranks(data) else "rating"
        return usual | {"objective": objective, "weights": (1.0,) * len(usual["members"])}

    def _fit(
        self,
        ratings: RatingSet,
        validation: "Validation | None",
        split: str | None,
        monitor: Monitor,
    ) -> Fitted:
        ratings = ratings.compacted()  # so that the members share one copy of the times
        data = self.training_data(ratings).with_history_of(ratings)
        own = self.clone(split=split or self.split)
        used = (plan := own.resolved(data)).get_params()
        if earlier := monitor.warm_start:
            require_alike(plan, earlier)
            kept = self._refitted_members(earlier, ratings, monitor)
            used["weights"], errors, report = (
                earlier.settings["weights"],
                list[float](),
                earlier.report,
            )
        else:
            members = [own._adapted(member, data) for member in used["members"]]
            weights, errors = np.array(used["weights"]) / sum(used["weights"]), []
            if not self.weights and len(members) > 1:
                weighed = self._weigh(members, ratings, validation, used["split"], monitor)
                weights, errors = weighed or (weights, [])
            parts = {f"member-{at}": members[at] for at in np.flatnonzero(weights)}
            kept = fitted_copies(parts, ratings, monitor)
            used["weights"] = tuple(weights[weights > 0].tolist())
            report = (*_report(members, weights, errors), *own._left_out(data))
        used["members"] = tuple(described(member, member.settings_) for member in kept)
        learned = {f"member{number}": member for number, member in enumerate(kept)}
        losses = [loss for member in kept for loss in member.loss_history_]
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
        if ranks and validation is None:
            trial = Trial.for_lists(ratings, self.seed, self.include_seen, split)
        else:
            options = self.seed, self.include_seen
            trial = Trial.of(ratings, *options, ranks=ranks, validation=validation, by=split)
        if not trial:
            return None
        predictors, device = [], self.open_device()
        parts = {f"trial-{number}": member for number, member in enumerate(members)}
        copies = fitted_copies(parts, trial.training, monitor, trial.rows.ratings)
        for member, tried in zip(members, copies, strict=True):
            keep_choices(member, tried)
            predictors.append(tried.predictor_for(trial.data))
        if ranks:
            error, units = ranking_error(predictors, trial.rows, device)
        else:
            error, units = rating_error(predictors, trial.rows, device), np.ones(len(members))
        weights = self._weights(error, members, trial.data)
        errors = [error(each) for each in (*np.eye(len(members)), weights)]
        return weights / units / np.sum(weights / units) if ranks else weights, errors

    def _weights(self, error: Error, members: list[Model], data: TrainingData) -> FloatVector:
        return greedy_weights(error, len(members))

    def _shapes(self, data: TrainingData) -> Shapes:
        return {f"member{number}": Model for number in range(len(chosen(self.weights)))}

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        scorers = _scorers(data, learned)
        numbers, together = joined([*scorers.values()], chosen(self.weights))
        others = {number: scorers[number] for number in scorers if number not in numbers}
        return weighted_sum(together, others, chosen(self.weights), len(data.items))

    def _laid_out(self, data: TrainingData, learned: Parts) -> Tensors:
        numbers, together = joined([*_scorers(data, learned).values()], chosen(self.weights))
        return together.laid_out() | {"members": np.array(numbers, np.int64)} if together else {}

    def _mapped_scorer(self, data: TrainingData, learned: Parts, laid_out: Tensors) -> Scorer:
        together = super()._mapped_scorer(data, learned, laid_out)
        others = _scorers(data, learned, but=laid_out["members"].tolist())
        return weighted_sum(together, others, chosen(self.weights), len(data.items))


def _scorers(data: TrainingData, learned: Parts, but: Sequence[int] = ()) -> dict[int, Scorer]:
    members = enumerate(learned.values())
    return {at: member.predictor_for(data).scorer for at, member in members if at not in but}


def _report(members: list[Model], weights: FloatVector, errors: list[float]) -> list[ReportRow]:
    report: list[ReportRow] = []
    for number, member in enumerate(members):
        settings = described(member.clone(seed=0))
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
