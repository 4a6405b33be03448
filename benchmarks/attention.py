"""A rival: the gated attention network of Ilse, Tomczak and Welling (2018). It needs PyTorch."""

from collections.abc import Callable
from copy import deepcopy

import numpy as np

from mil_socp.support.types import Array, Indices

HIDDEN, GATES, RATE, DECAY, DROPOUT = 128, 64, 5e-4, 1e-4, 0.25
MOST_EPOCHS, PATIENCE = 100, 10


def fit_attention(
    bags: list[Array], y: Array, split: tuple[Indices, Indices]
) -> Callable[[list[Array]], Array]:
    """Train on one side of `split`, a bag a step, and keep the epoch that is best on the other."""
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # Tiny attention weights would slow it down.
    torch.manual_seed(0)
    rows = np.vstack(bags)
    means, spreads = rows.mean(axis=0), rows.std(axis=0)
    spreads[spreads == 0] = 1

    def tensors(some: list[Array]) -> list[torch.Tensor]:
        return [torch.tensor((bag - means) / spreads, dtype=torch.float32) for bag in some]

    known = tensors(bags)
    encode = nn.Sequential(nn.Linear(rows.shape[1], HIDDEN), nn.ReLU(), nn.Dropout(DROPOUT))
    content, gate = nn.Linear(HIDDEN, GATES), nn.Linear(HIDDEN, GATES)
    attend, classify = nn.Linear(GATES, 1), nn.Linear(HIDDEN, 1)
    layers = nn.ModuleList([encode, content, gate, attend, classify])
    optimiser = torch.optim.Adam(layers.parameters(), lr=RATE, weight_decay=DECAY, fused=True)
    labels, loss = torch.tensor(y > 0, dtype=torch.float32), nn.BCEWithLogitsLoss()

    def score(bag: torch.Tensor) -> torch.Tensor:
        hidden = encode(bag)
        logits = attend(torch.tanh(content(hidden)) * torch.sigmoid(gate(hidden)))[:, 0]
        return classify(torch.softmax(logits, 0) @ hidden)[0]

    @torch.no_grad()
    def scores(some: list[torch.Tensor]) -> torch.Tensor:
        layers.eval()
        return torch.stack(list(map(score, some)))

    (train, check), rng = split, np.random.default_rng(0)
    least, best_epoch, state = np.inf, 0, None
    for epoch in range(MOST_EPOCHS):
        layers.train()
        for index in rng.permutation(train):
            optimiser.zero_grad()
            loss(score(known[index]), labels[index]).backward()
            optimiser.step()
        if (value := loss(scores([known[at] for at in check]), labels[check])) < least:
            least, best_epoch, state = value, epoch, deepcopy(layers.state_dict())
        elif epoch - best_epoch >= PATIENCE:
            break
    layers.load_state_dict(state)
    return lambda new: scores(tensors(new)).numpy()
