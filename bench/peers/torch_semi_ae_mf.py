"""Semi-Autoencoder MF in dense PyTorch: fastrec's loss, inputs and batches, with fused Adam.

A step takes a batch of users and one of items. Autograd has no per-rating SGD, so the vectors take
Adam's steps on the ratings of both batches.
"""

import numpy as np
import torch

import fastrec
from bench.peers.torch_autorec import fit_biases, layers_for, tensor
from fastrec.data.ids import Side
from fastrec.models.factorisation.semi_ae_mf import MAPPING_REG
from fastrec.models.factorisation.semi_ae_mf_learner import BIAS_STRENGTH

BATCHES, VECTOR_RATE = 12, 0.02


class Half(torch.nn.Module):
    """The autoencoder and the vectors of one side: the users or the items."""

    def __init__(self, left, observed, features, biases, config, factors):
        super().__init__()
        self.left, self.observed, self.features = (
            left.contiguous(),
            observed.contiguous(),
            tensor(features),
        )
        self.counts, columns = observed.sum(dim=1), observed.sum(dim=0)
        gains = 2 * (self.counts.mean() / self.counts.clamp(min=1)).sqrt()
        self.inputs = (self.left.clamp(-3, 3) + 0.9) * self.observed * gains[:, None]
        self.penalty = config.reg / BATCHES * (columns / columns.mean()).sqrt()
        self.config, units = config, config.sizes[0]
        self.encoder, _, self.decoder = layers_for(left.shape[1], [units])
        self.feature_weights = torch.nn.Parameter(torch.zeros(features.shape[1], units))
        self.mapping = torch.nn.Parameter(torch.zeros(units + 1, factors + 1))
        self.baseline = tensor(biases)
        start = torch.column_stack([self.baseline, 0.03 * torch.randn(len(biases), factors)])
        self.vectors = torch.nn.Parameter(start)

    def loss(self, batch, other, settings, strength):
        """This batch's part of the whole loss. Each rating is in a batch of each side."""
        keep, observed, left = 1 - self.config.noise, self.observed[batch], self.left[batch]
        noisy = self.inputs[batch].mul_(torch.rand(left.shape).lt_(keep)).div_(keep)
        codes = torch.sigmoid(self.encoder(noisy) + self.features[batch] @ self.feature_weights)
        rebuilt = ((self.decoder(codes) - left) * observed).square().sum()
        own = self.vectors[batch]
        mapped = (strength * (own - codes @ self.mapping[:-1] - self.mapping[-1]).square()).sum()
        scores = own[:, 1:] @ other.vectors[:, 1:].T + (own[:, 0] - self.baseline[batch])[:, None]
        scores = scores + (other.vectors[:, 0] - other.baseline)
        rated = ((scores - left) * observed).square().sum() / 2
        lengths = (
            settings["reg"] * self.counts[batch] + settings["vector_reg"]
        ) @ own.square().sum(dim=1)
        return rated + lengths + 3 * own[:, 0].square().sum() + settings["beta"] * rebuilt + mapped


def fit(users, items, ratings, features, model, bfloat16):
    """Takes the codes, the feature rows and the settings of a fitted fastrec `model`."""
    torch.manual_seed(0)
    epochs = model.settings_["epochs"]
    settings, data = model.settings_, model.fitted.data
    shape, mean, spread = data.history.shape, ratings.mean(), ratings.std()
    values = (ratings - mean) / spread
    *biases, _, _ = fit_biases(users, items, values, shape)
    left, observed = torch.zeros((2, *shape))
    cells = torch.as_tensor(users).long(), torch.as_tensor(items).long()
    left[cells], observed[cells] = tensor(values - biases[0][users] - biases[1][items]), 1
    plan, beta = type(model)(**settings), settings["beta"]
    sides = [
        Half(
            *matrices, features[side], biases[side], plan._network(data, side), settings["factors"]
        )
        for side, matrices in zip(Side, [(left, observed), (left.T, observed.T)], strict=True)
    ]
    strength = beta * settings["gamma"] * tensor([BIAS_STRENGTH] + [1] * settings["factors"])
    groups = []
    for side in sides:
        rate = side.config.learning_rate
        groups += [
            {"params": [side.vectors], "lr": VECTOR_RATE},
            {"params": [side.encoder.weight], "lr": 1.4 * rate},
            {"params": [side.encoder.bias, *side.decoder.parameters()], "lr": rate},
            {"params": [side.mapping], "lr": rate, "weight_decay": beta * MAPPING_REG / BATCHES},
            {
                "params": [side.feature_weights],
                "lr": 10 * rate,
                "weight_decay": beta * settings["feature_reg"] / BATCHES,
            },
        ]
    optimizer, steps = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True), epochs * BATCHES
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / (0.27 * steps), (steps - step) / (0.73 * steps + 1)),
    )
    for _ in range(epochs):
        for batches in zip(
            *(torch.randperm(size).tensor_split(BATCHES) for size in shape), strict=True
        ):
            with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                loss = sum(
                    sides[n].loss(batches[n], sides[1 - n], settings, strength) for n in (0, 1)
                )
            optimizer.zero_grad()
            loss.backward()
            for side in sides:
                side.encoder.weight.grad.addcmul_(side.encoder.weight.data, beta * side.penalty)
                side.decoder.weight.grad.addcmul_(
                    side.decoder.weight.data, beta * side.penalty[:, None]
                )
            optimizer.step()
            schedule.step()
    vectors = [
        np.vstack([side.vectors.detach().cpu().numpy(), np.zeros(len(strength))]) for side in sides
    ]

    def predict(users, items):
        p, q = vectors[0][users], vectors[1][items]
        scores = p[:, 0] + q[:, 0] + np.einsum("ij,ij->i", p[:, 1:], q[:, 1:])
        return (mean + spread * scores).clip(ratings.min(), ratings.max())

    return predict


def prepare(train, test, bfloat16=False, model=None):
    """The call to time, and a function from its result to the test RMSE."""
    model = model or fastrec.SemiAEMF().fit(train)
    rows = map(model.fitted.data.feature_rows, Side)
    features = [
        own.to_scipy().toarray() if own else np.zeros((count, 0))
        for own, count in zip(rows, train.shape, strict=True)
    ]
    users = train.users.lookup(test.users.labels)[test.user_codes]
    items = train.items.lookup(test.items.labels)[test.item_codes]
    return (
        lambda: fit(train.user_codes, train.item_codes, train.values, features, model, bfloat16),
        lambda predict: float(np.sqrt(np.mean((predict(users, items) - test.values) ** 2))),
    )
