"""Other models propose candidates, and a small network orders them."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from fastrec.data import splits
from fastrec.data.ratings import RatingSet
from fastrec.data.training_data import TrainingData
from fastrec.kernels.layout import FloatMatrix, FloatVector
from fastrec.models.base import Model
from fastrec.models.ensemble import network, signals
from fastrec.models.ensemble.base import (
    Ensemble,
    Member,
    described,
    feature_member,
    fitted_copy,
    keep_choices,
)
from fastrec.models.ensemble.examples import examples_of, usual_scaling
from fastrec.models.ensemble.network import Examples, Layers
from fastrec.models.ensemble.reranker_scorer import RerankerScorer
from fastrec.models.ensemble.signals import Signals
from fastrec.models.shrinking import is_thin
from fastrec.models.state import Learned
from fastrec.serving.scorer import Scorer
from fastrec.settings import COUNT, SIZE, Search, Settings, chosen, setting
from fastrec.storage.fitted import Parts, Shapes
from fastrec.training.checkpoint import Progress
from fastrec.training.loop import Monitor
from fastrec.training.objectives import ranking_only
from fastrec.training.validation import HeldOut, Trial, usual_split

_MOST_USERS, _ENOUGH_USERS, _MOST_TRIALS = 10_000, 3000, 3  # whose candidates it learns from
_LARGE = 2_000_000  # ratings, past which further trials and members cost more than they gain
_MOST_CELLS = 1 << 25  # of a usual member's factors, for all items together


class Reranker(Ensemble):
    """A network that orders its members' candidates by their scores and by signals from the log.

        s_ui = relu(x_ui W + b) · v + x_ui · d        L = -Σ_u mean_relevant log softmax(s_u)

    The softmax is over a user's candidates: each member's best items, the lately popular ones, and
    with `include_seen` the user's own. x has the members' scores, of an item-to-item model each
    part for four recencies; the item's count, plain and faded, and how often it is taken again;
    the user's own strength for it, plain and faded; and the user's counts.

    The members are fitted on the earlier rows, and the network learns what came in the later ones.
    While that gives it few users, it cuts the earlier rows again. Then the members are fitted on
    all rows. Without times the cut is at random, which makes it a learned blend. Rows that
    `fit` is given as `validation` are only measured on: no weight is fitted on them.

    Parameters
    ----------
    members : sequence, optional
        As in `Blend`. By default `graph-filter` and `mf`, with times also two forms of `next-item`,
        and with features also `semi-ae`. Past two million ratings, no `mf` and one `next-item`.
    split : {"random", "user", "time", "last"}, optional
        How the later rows are cut off. By default by time if there are times, and else at random.
    shortlist : int, default 60
        How many candidates each member proposes, and popularity three times as many.
        In a catalogue of up to 300, all items are.
    hidden : int, default 47
        The network's units.
    objective : {"ranking"}
        It only ranks.
    epochs, patience, seed, threads, device, include_seen
        As in `Blend`. The network always computes on the host.

    Attributes
    ----------
    weights1_, bias1_, weights2_, direct_weights_ : array
        W, b, v and d.
    scaling_ : array of shape (2, signals)
        A signal z becomes the input sign(z) log(1 + |z| / `scaling_[0]`) - `scaling_[1]`.
    loss_history_ : list of float
        The loss of the users who were kept from the network's training, as that went on.
    """

    name = "reranker"
    can_be_member = True
    form = "hidden", "split"
    search_space: ClassVar[dict[str, Search]] = {
        "shortlist": Search.among(30, 60, 120),
        "hidden": Search.among(15, 47, 127),
    }

    objective: str = ranking_only()
    shortlist: int = setting(60, COUNT, "How many candidates each member proposes.")
    hidden: int = setting(47, SIZE, "The size of the hidden layer.")

    weights1_ = Learned[FloatMatrix]()
    bias1_ = Learned[FloatVector]()
    weights2_ = Learned[FloatVector]()
    direct_weights_ = Learned[FloatVector]()
    scaling_ = Learned[FloatMatrix]()

    def _split_for(self, data: TrainingData) -> str:
        return self.split or usual_split(True, data.times, data.history)

    def _usual_members(self, data: TrainingData) -> Sequence[Member]:
        items, is_ordered = len(data.items), self._split_for(data) in splits.ORDERED
        is_large = data.history.entries > _LARGE

        def rank(most: int) -> int:
            return max(min(most, items // 8, len(data.users) // 4, _MOST_CELLS // items), 1)

        # The network weighs each part and recency, so the members need choose none of them.
        members: list[Settings] = [
            {"model": "graph-filter", "factors": rank(64 if is_ordered else 256), "mix": 0.5}
            | {"popularity_damping": 0.12, "recency": 0.5 * is_ordered}
        ]
        if is_ordered and is_large:
            members.append({"model": "next-item", "factors": rank(128), "recency": 1.0})
        elif is_ordered:  # what comes right after an item, and what comes around it
            after = {"fading": 0.5, "backward": 0.0, "factors": rank(128), "recency": 1.0}
            around = {"fading": 0.95, "backward": 1.0, "factors": rank(256), "recency": 0.5}
            members += [{"model": "next-item"} | each for each in (after, around)]
        if not is_large:
            members.append({"model": "mf", "factors": rank(64)})
        members += [feature_member(data)] * any(data.features)
        return [each | {"popularity_weight": 0.0} for each in members]

    def seconds(self, data: TrainingData) -> float:
        fits = sum(self._member_seconds(member, data) for member in chosen(self.members))
        users = min(len(data.users), 2 * _MOST_USERS)
        trials = _MOST_TRIALS if users < 2 * _ENOUGH_USERS else 1
        return (1 + trials) * fits + trials * users * (3e-4 + 3e-9 * len(data.items))

    def _signals(self, data: TrainingData, members: list[Model], rates: FloatVector) -> Signals:
        scorers = [member.predictor_for(data).scorer for member in members]
        return Signals.of(data, scorers, rates, self.shortlist, self.split in splits.ORDERED)

    def _examples(
        self, members: list[Model], ratings: RatingSet, monitor: Monitor
    ) -> tuple[list[Examples], FloatMatrix | None]:
        """From one cut of the rows after another, with the scaling of the first."""
        parts, scaling, device = list[Examples](), None, self.open_device()
        for number in range(_MOST_TRIALS):
            trial = Trial.for_lists(ratings, self.seed, self.include_seen, chosen(self.split))
            if not trial:
                break
            ratings, tried = trial.training, []
            for at, member in enumerate(members):
                tried.append(fitted_copy(member, ratings, monitor, f"trial-{number}-{at}"))
                keep_choices(member, tried[-1])
            known = self._signals(trial.data, tried, signals.repeat_rates(trial.data, ratings))
            scaling = usual_scaling(known, device) if scaling is None else scaling
            room = _MOST_USERS - sum(len(part.counts) for part in parts)
            parts += examples_of(known, trial, scaling, room, device)
            if sum(len(part.counts) for part in parts) >= _ENOUGH_USERS or len(ratings) > _LARGE:
                break
        return parts, scaling

    def _network(
        self, data: TrainingData, ratings: RatingSet, rates: FloatVector, monitor: Monitor
    ) -> tuple[list[Model], Parts, list[float]]:
        """The fitted members, the network's arrays, and its losses."""
        members = [self._adapted(member, data) for member in chosen(self.members)]
        parts, scaling = self._examples(members, ratings, monitor)
        kept = [
            fitted_copy(each, ratings, monitor, f"member-{at}") for at, each in enumerate(members)
        ]
        if scaling is None:
            scaling = usual_scaling(self._signals(data, kept, rates), self.open_device())
        start = signals.plain_sum(scaling.shape[1])
        rival = signals.POPULARITY if is_thin(data) else None
        arrays, losses = network.trained(parts, start, self.hidden, self.seed, self.threads, rival)
        return kept, {**arrays, "scaling": scaling}, losses

    def _train(
        self, data: TrainingData, ratings: RatingSet, checks: HeldOut | None, monitor: Monitor
    ) -> tuple[Parts, Progress]:
        rates, progress = signals.repeat_rates(data, ratings), Progress()
        if earlier := monitor.warm_start:  # the network stays, and its signals are renewed
            kept, arrays = self._refitted_members(earlier, ratings, monitor), earlier.learned
        else:
            kept, arrays, progress.losses = self._network(data, ratings, rates, monitor)
        self.members = tuple(described(each, each.settings_) for each in kept)
        members = {f"member{number}": member for number, member in enumerate(kept)}
        learned: Parts = {**arrays, **members, "repeat_rates": rates}
        if checks:
            error = checks.error(self._predictor(data, learned), self.open_device())
            progress.validation_errors.append(error)
        return learned, progress

    def _shapes(self, data: TrainingData) -> Shapes:
        members = {f"member{number}": Model for number in range(len(chosen(self.members)))}
        return {
            **members,
            "weights1": (None, self.hidden),
            "bias1": (self.hidden,),
            "weights2": (self.hidden,),
            "direct_weights": (None,),
            "scaling": (2, None),
            "repeat_rates": (len(data.items),),
        }

    def _scorer(self, data: TrainingData, learned: Parts) -> Scorer:
        members = [learned[f"member{number}"] for number in range(len(chosen(self.members)))]
        known = self._signals(data, members, learned["repeat_rates"])
        return RerankerScorer(known, learned["scaling"], Layers.of(learned, np.float64))
