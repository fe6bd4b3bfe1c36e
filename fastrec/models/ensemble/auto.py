"""Chooses and blends models for the data at hand."""

import itertools
import math
import timeit
from collections.abc import Sequence

import numpy as np

from fastrec.data import splits
from fastrec.data.inputs import RatingsLike
from fastrec.data.ratings import RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.io.convert import as_ratings
from fastrec.kernels.device import Device
from fastrec.kernels.layout import FloatVector
from fastrec.models.base import Model
from fastrec.models.ensemble.base import feature_member
from fastrec.models.ensemble.blend import Blend, report_row
from fastrec.models.ensemble.reranker import Reranker
from fastrec.models.ensemble.weighing import Error, greedy_weights
from fastrec.models.factorisation.mf import MF
from fastrec.models.item_item.ease import EASE, suits_ease
from fastrec.models.item_item.graph_filter import GraphFilter
from fastrec.models.shrinking import is_thin
from fastrec.settings import POSITIVE, Settings, setting
from fastrec.storage.fitted import ReportRow

Member = Settings  # with its name under "model"
Report = list[ReportRow]
_PRODUCT_SECONDS = 0.0065  # of `_slowness`, on the cores that the estimates are for


def _for_ratings(data: TrainingData) -> list[list[Member]]:
    """Candidates, most useful first. Each is a list of alternatives, from best to cheapest."""
    per_id = data.history.entries / sum(data.history.shape)
    sizes = (63, 47, 31, 15) if per_id >= 50 else (31, 15) if per_id >= 10 else (15,)
    lengths = (200, 100, 50) if data.history.entries < 500_000 else (100, 50)  # more gain nothing
    samplers = [(size, sweeps) for sweeps in lengths for size in sizes]
    # More factors are worth having only while there are sweeps enough to average them.
    samplers.sort(key=lambda each: (-min(each[1], 100), -each[0], -each[1]))
    candidates: list[list[Member]] = [
        [{"model": "bayes-mf", "factors": size, "epochs": sweeps} for size, sweeps in samplers],
        [{"model": "semi-ae", "encodes": "item"}],
        [{"model": "svd++"}, {"model": "biased-svd"}, {"model": "baseline"}],
        [{"model": "semi-ae", "encodes": "item", "residual": False}],
        [{"model": "semi-ae-mf"}],
        [{"model": "semi-ae", "encodes": "user"}],
    ]
    return candidates if data.local_ratings else candidates[1:]  # bayes-mf cannot use a cluster


def _for_ranking(data: TrainingData, is_ordered: bool) -> list[list[Member]]:
    factorisations: list[Member] = [{"model": "mf"}, {"model": "mf", "factors": 16, "epochs": 4}]
    if not data.local_ratings:
        return [factorisations, [{"model": "u-autorec"}]]
    rank = GraphFilter().resolved(data).get_params()["most_factors"]
    # Only a catalogue that is large, and yet leaves the memory, gains from a higher rank.
    is_large = min(data.history.shape) > 32 * rank and len(data.items) < 200_000
    ranks = [2 * rank] * is_large + [rank, max(rank // 4, 1)]
    candidates = [
        [{"model": "graph-filter", "most_factors": each} for each in ranks],
        [{"model": "item-knn"}],
        factorisations,
    ]
    if is_ordered:
        candidates = [[{"model": "reranker"}], [{"model": "next-item"}], *candidates]
        candidates += [[{"model": "ease"}]] * suits_ease(*data.history.shape)
    elif suits_ease(*data.history.shape):  # on more data, these cost much and add little
        factors = MF(objective="ranking").resolved(data).get_params()["factors"]
        reg = EASE().resolved(data).get_params()["reg"]
        candidates += [
            [{"model": "ease"}],
            [{"model": "u-autorec"}],
            [{"model": "u-autorec", "activation": "sigmoid"}],
            [{"model": "mf", "factors": 256, "unseen_weight": 0.2}] * (factors < 160),
            # A model that is given its `reg` is not shrunk towards popularity.
            [{"model": "ease", "reg": float(f"{3 * reg:.3g}")}] * (not is_thin(data)),
        ]
    return [each for each in candidates if each]


def _slowness(device: Device) -> float:
    """How many times as long a fit takes here as on the two cores that the estimates are for."""
    left, right, out = (device.zeros((rows, 512), np.float32) for rows in (2048, 512, 2048))

    def product() -> None:
        device.matmul(left, right, out)
        device.get(out[:1])

    # Dense products are about half of a fit. The rest waits for memory, which differs less.
    return math.pow(min(timeit.repeat(product, number=1, repeat=5)) / _PRODUCT_SECONDS, 0.6)


class Auto(Blend):
    """The best blend that the time budget allows, for ratings or for ranking.

    It goes down a list of models, most useful first, and takes the best size of each whose two
    fits are within the budget. Times are estimates from the data's shape, for two recent cores, so
    that one seed gives one model on any machine. Then it is a `Blend`. For ranking, it keeps a
    member that uses features if it is given any. With a `split` by time or by last, it also tries
    `Reranker`, and keeps that alone if it beats the blend.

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

    def _choose(self, data: TrainingData) -> tuple[list[Member], Report]:
        """The members that fit the budget, and a row of `report_` for each that does not."""
        is_ordered = self._split_for(data) in splits.ORDERED
        candidates = _for_ranking(data, is_ordered) if self.ranks(data) else _for_ratings(data)
        # The re-ranker validates itself. So if the budget has room for one fit of it and not for
        # two, that one beats comparing lesser models.
        alone: Member = {"model": "reranker"}
        is_tried = candidates[0] == [alone]
        if is_tried and 0.4 < self._member_seconds(alone, data) / self.time_budget <= 1:
            reason = "the budget has no room to compare it with the re-ranker"
            return [alone], [report_row(each[-1], reason) for each in candidates[1:]]
        if needs_features := self._needs_features(data):
            candidates.insert(1, [usual := feature_member(data), usual | {"hidden": 63}])
        members: list[Member] = []
        left_out, left = [], self.time_budget
        for number, options in enumerate(candidates):
            if self.epochs:
                options = [each | {"epochs": self.epochs} for each in options]
            # The first choice must leave room for a second, which gains more than its last sweeps.
            room = left * (1 if members else 0.8)
            costs = [2 * self._member_seconds(member, data) for member in options]
            if affordable := [at for at, cost in enumerate(costs) if cost <= room]:
                members.append(options[affordable[0]])
                left -= costs[affordable[0]]
            elif needs_features and number == 1:
                members.append(options[-1])
                left -= costs[-1]
            else:
                reason = f"needs about {costs[-1]:.2g} s, and the budget has {room:.2g} s for it"
                left_out.append(report_row(options[-1], reason))
        fallbacks = [options[-1] for options in candidates]
        cheapest = min(fallbacks, key=lambda each: self._member_seconds(each, data))
        return members or [cheapest], left_out

    def _needs_features(self, data: TrainingData) -> bool:
        """Validation rows cannot show what features are worth to ids that have no ratings."""
        return not self.members and self.ranks(data) and any(data.features)

    def _weights(self, error: Error, members: list[Model], data: TrainingData) -> FloatVector:
        # A re-ranker is a blend already, so it stands alone or not at all.
        is_alone = np.array([isinstance(each, Reranker) and not self.members for each in members])
        blended, choices = np.eye(len(members))[~is_alone], [*np.eye(len(members))[is_alone]]
        takes = [each.takes_features for each in itertools.compress(members, ~is_alone)]
        kept = np.flatnonzero(takes).tolist() if self._needs_features(data) else []
        if len(blended):
            choices.append(
                greedy_weights(lambda own: error(own @ blended), len(blended), kept) @ blended
            )
        best: FloatVector = min(choices, key=error)
        return best

    def expected_seconds(self, data: RatingsLike) -> float:
        """Roughly how long a fit will take on this machine, once its kernels are compiled.

        It times a small product to learn the machine's speed. That has no effect on the plan.

        Parameters
        ----------
        data : Ratings, or anything that `fit` takes

        Returns
        -------
        float
        """
        self.check_settings()
        rows = self.training_data(data if isinstance(data, RatingSet) else as_ratings(data))
        members = self.members or self._usual_members(rows)
        planned = sum(self._member_seconds(member, rows) for member in members)
        fits = 2 if len(members) > 1 and not self.weights else 1
        return fits * planned * _slowness(self.open_device())

    def _usual_members(self, data: TrainingData) -> Sequence[Member]:
        return tuple(self._choose(data)[0])

    def _left_out(self, data: TrainingData) -> Report:
        return [] if self.members else self._choose(data)[1]
