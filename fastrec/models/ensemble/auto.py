"""Chooses and blends models for the data at hand."""

from collections.abc import Sequence

from fastrec.data.training_data import TrainingData
from fastrec.models.ensemble.blend import Blend, report_row, suits_ease
from fastrec.models.item_item.ease import EASE
from fastrec.settings import POSITIVE, Settings, setting
from fastrec.storage.fitted import ReportRow

Member = Settings  # with its name under "model"
Report = list[ReportRow]


def _for_ratings(data: TrainingData) -> list[list[Member]]:
    """Candidates, most useful first. Each is a list of alternatives, from best to cheapest."""
    per_id = data.history.entries / sum(data.history.shape)
    sizes = (63, 47, 31, 15) if per_id >= 50 else (31, 15) if per_id >= 10 else (15,)
    samplers = [(size, sweeps) for sweeps in (400, 200, 100, 50) for size in sizes]
    # More factors are worth having only while there are sweeps enough to average them.
    samplers.sort(key=lambda each: (-min(each[1], 200), -each[0], -each[1]))
    candidates: list[list[Member]] = [
        [{"model": "bayes-mf", "factors": size, "epochs": sweeps} for size, sweeps in samplers],
        [{"model": "semi-ae", "encodes": "item"}],
        [{"model": "svd++"}, {"model": "biased-svd"}, {"model": "baseline"}],
        [{"model": "semi-ae", "encodes": "item", "residual": False}],
        [{"model": "semi-ae-mf"}],
        [{"model": "semi-ae", "encodes": "user"}],
    ]
    return candidates if data.local_ratings else candidates[1:]  # bayes-mf cannot use a cluster


def _for_ranking(data: TrainingData) -> list[list[Member]]:
    candidates: list[list[Member]] = [
        [{"model": "mf"}, {"model": "mf", "factors": 16, "epochs": 4}],
        [{"model": "semi-ae", "encodes": "user"}],
        [{"model": "mf", "factors": 16}],
        [{"model": "mf", "factors": 192}],
    ]
    if suits_ease(data):
        usual = EASE().resolved(data).get_params()["reg"]
        candidates.insert(0, [{"model": "ease"}])
        for times in (4, 0.25):
            candidates.append([{"model": "ease", "reg": float(f"{usual * times:.3g}")}])
    return candidates


class Auto(Blend):
    """The best blend that the time budget allows, for ratings or for ranking.

    It goes down a list of models, most useful first, and takes the best size of each whose two
    fits are within the budget. Times are estimates from the data's shape, for two recent cores, so
    that one seed gives one model on any machine. Then it is a `Blend`.

    Parameters
    ----------
    time_budget : float, default 60
        Seconds to plan for, on two cores.
    objective, members, weights, split, epochs
        As in `Blend`, which also has the settings of every `Model`. `members` replaces the choice.

    Attributes
    ----------
    report_ : list of dict
        For each candidate: `model`, `settings`, `validation_error`, `weight` and `reason`.
    settings_ : dict
        Its `members` and `weights` are those that were kept.
    """

    name = "auto"

    time_budget: float = setting(60.0, POSITIVE, "Seconds to plan for, on two cores.")

    def _member_seconds(self, member: Member, data: TrainingData) -> float:
        model = self._adapted(member, data)
        view = model.view_of(data)
        return model.resolved(view).seconds(view)

    def _choose(self, data: TrainingData) -> tuple[list[Member], Report]:
        """The members that fit the budget, and a row of `report_` for each that does not."""
        candidates = (_for_ranking if self.ranks(data) else _for_ratings)(data)
        members: list[Member] = []
        left_out, left = [], self.time_budget
        for options in candidates:
            if self.epochs:
                options = [each | {"epochs": self.epochs} for each in options]
            # The first choice must leave room for a second, which gains more than its last sweeps.
            room = left * (1 if members else 0.8)
            costs = [2 * self._member_seconds(member, data) for member in options]
            if affordable := [number for number, cost in enumerate(costs) if cost <= room]:
                members.append(options[affordable[0]])
                left -= costs[affordable[0]]
            else:
                reason = f"needs about {costs[-1]:.2g} s, and the budget has {room:.2g} s for it"
                left_out.append(report_row(options[-1], reason))
        fallbacks = [options[-1] for options in candidates]
        cheapest = min(fallbacks, key=lambda each: self._member_seconds(each, data))
        return members or [cheapest], left_out

    def _usual_members(self, data: TrainingData) -> Sequence[Member]:
        return tuple(self._choose(data)[0])

    def _left_out(self, data: TrainingData) -> Report:
        return [] if self.members else self._choose(data)[1]
