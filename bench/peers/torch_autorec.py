"""AutoRec in dense PyTorch, with every advantage that carries over from fastrec.

It has the same model and the same short recipe, fused Adam, and the data resident as dense
matrices.
"""

import itertools

import numpy as np
import torch


def tensor(array):
    """On PyTorch's default device."""
    return torch.as_tensor(np.asarray(array, np.float32))


def fit_biases(rows, columns, values, shape):
    counts = [
        np.bincount(ids, minlength=size) for ids, size in zip((rows, columns), shape, strict=True)
    ]
    column_biases = np.zeros(shape[1])
    for _ in range(4):
        row_biases = np.bincount(rows, values - column_biases[columns], shape[0]) / (counts[0] + 4)
        column_biases = np.bincount(columns, values - row_biases[rows], shape[1]) / (counts[1] + 4)
    return row_biases, column_biases, *counts


def layers_for(columns, sizes):
    first, last = torch.nn.Linear(columns, sizes[0]), torch.nn.Linear(sizes[-1], columns)
    inner = [torch.nn.Linear(*pair) for pair in itertools.pairwise(sizes)]
    with torch.no_grad():
        for layer, bias in ((first, 0 if inner else -1.5), (last, 0)):
            layer.weight.uniform_(-0.0156, 0.0156)
            layer.bias.fill_(bias)
        for layer, resting in zip(
            inner, itertools.chain([0.5], itertools.repeat(0.269)), strict=False
        ):
            links, identity = torch.arange(max(layer.weight.shape)), torch.zeros_like(layer.weight)
            identity[links % layer.out_features, links % layer.in_features] = 1
            layer.weight.mul_(3).add_(5 * identity / identity.norm(dim=1, keepdim=True))
            layer.bias.copy_(-1 - resting * layer.weight.sum(dim=1))
    return first, inner, last


def fit(rows, columns, ratings, settings, bfloat16=False):
    """Takes row and column numbers, and returns a function that predicts pairs of them."""
    torch.manual_seed(0)
    shape, mean, spread = (rows.max() + 1, columns.max() + 1), ratings.mean(), ratings.std()
    values = (ratings - mean) / spread
    row_biases, column_biases, row_counts, column_counts = fit_biases(rows, columns, values, shape)
    left = values - row_biases[rows] - column_biases[columns]
    gains = 2 * np.sqrt(row_counts[row_counts > 0].mean() / row_counts[rows])
    cells = torch.as_tensor(rows), torch.as_tensor(columns)
    inputs, targets, observed = torch.zeros((3, *shape))
    for matrix, entries in (
        (inputs, (left.clip(-3, 3) + 0.9) * gains),
        (targets, left),
        (observed, 1),
    ):
        matrix[cells] = tensor(entries)

    first, inner, last = layers_for(shape[1], np.atleast_1d(settings["hidden"]).tolist())
    hidden = [module for layer in (first, *inner) for module in (layer, torch.nn.Sigmoid())]
    network = torch.nn.Sequential(*hidden, last)
    batches = -(-np.count_nonzero(row_counts) // settings["batch_size"])
    rate, decay = settings["learning_rate"], settings["reg"] / batches
    groups = [
        {"params": [first.weight], "lr": 1.4 * rate},
        {"params": [last.weight, *(layer.bias for layer in (first, *inner, last))]},
        {"params": [layer.weight for layer in inner], "lr": rate / 4, "weight_decay": 0.03 * decay},
    ]
    optimizer = torch.optim.Adam(groups, rate, (0.9, 0.99), fused=True)
    steps = settings["epochs"] * batches
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / (0.27 * steps), (steps - step) / (0.73 * steps + 1)),
    )
    penalty = decay * tensor(np.sqrt(column_counts / column_counts.mean()))
    keep, present = 1 - settings["noise"], torch.as_tensor(np.flatnonzero(row_counts))
    for _ in range(settings["epochs"]):
        for batch in present[torch.randperm(len(present))].tensor_split(int(batches)):
            noisy = inputs[batch].mul_(torch.rand(len(batch), shape[1]).lt_(keep)).div_(keep)
            with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
                outputs = network(noisy)
            optimizer.zero_grad()
            outputs.backward((outputs.detach() - targets[batch]).mul_(observed[batch]).mul_(2))
            first.weight.grad.addcmul_(first.weight.data, penalty)
            last.weight.grad.addcmul_(last.weight.data, penalty[:, None])
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        codes, decoder, bias = (
            each.cpu().numpy() for each in (network[:-1](inputs), last.weight.data, last.bias.data)
        )

    def predict(rows, columns):
        seen = (rows < shape[0]) & (columns < shape[1])
        rows, columns = rows * seen, columns * seen
        network = np.einsum("ij,ij->i", codes[rows], decoder[columns]) + bias[columns]
        network *= (row_counts[rows] > 0) & (column_counts[columns] > 0)
        scores = seen * (row_biases[rows] + column_biases[columns] + network)
        return (mean + spread * scores).clip(ratings.min(), ratings.max())

    return predict
