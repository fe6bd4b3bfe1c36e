"""SASRec (Kang and McAuley 2018) in PyTorch, with a full softmax. It is only timed."""

import numpy as np
import torch
from torch import nn

_WIDTH, _BLOCKS, _LONGEST, _BATCH = 64, 2, 50, 256


class SASRec(nn.Module):
    def __init__(self, items):
        super().__init__()
        self.items = nn.Embedding(items + 1, _WIDTH, padding_idx=0)
        self.places = nn.Embedding(_LONGEST, _WIDTH)
        nn.init.normal_(self.items.weight, std=0.02)
        block = nn.TransformerEncoderLayer(_WIDTH, 1, _WIDTH, 0.2, batch_first=True)
        self.blocks = nn.TransformerEncoder(block, _BLOCKS, enable_nested_tensor=False)

    def loss(self, batch):
        """Each row is a sequence with zeros after it. Only real places reach the softmax."""
        inputs, targets = batch[:, :-1], batch[:, 1:]
        length = inputs.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        states = self.blocks(self.items(inputs) + self.places.weight[:length], mask, is_causal=True)
        logits = states[targets > 0] @ self.items.weight.T
        return nn.functional.cross_entropy(logits, targets[targets > 0])


def batches_of(frame):
    """Sequences of like length go together, so that little time is spent on padding."""
    codes = frame["item"].factorize()[0] + 1
    users = frame.assign(item=codes).sort_values("timestamp").groupby("user")["item"]
    rows = sorted((own.to_numpy()[-_LONGEST - 1 :] for _, own in users if len(own) > 1), key=len)
    groups = (rows[first : first + _BATCH] for first in range(0, len(rows), _BATCH))
    return [
        torch.from_numpy(np.array([np.pad(row, (0, len(group[-1]) - len(row))) for row in group]))
        for group in groups
    ]


def train(batches, epochs, threads):
    torch.set_num_threads(threads)
    model = SASRec(max(int(batch.max()) for batch in batches))
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for _ in range(epochs):
        for number in np.random.default_rng(0).permutation(len(batches)):
            optimizer.zero_grad()
            model.loss(batches[number]).backward()
            optimizer.step()
