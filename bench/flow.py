"""A normalising flow: masked autoregressive layers of logistic-mixture transforms.

The masks are those of MADE (Germain et al., 2015), and the transforms those of Flow++ (Ho et al.,
2019). It stands apart from `bench.methods`, which must import without PyTorch.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, logsigmoid, silu
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

LAYERS, HIDDEN, COMPONENTS = 3, 96, 4
MOST_EPOCHS, PATIENCE, BATCH = 150, 10, 128


class Layer(nn.Module):
    """Each column goes through the logit of a mixture's cdf that the columns before it choose."""

    def __init__(self, columns: int) -> None:
        super().__init__()
        inputs, hidden = torch.arange(columns), torch.arange(HIDDEN) % max(1, columns - 1)
        outputs = inputs.repeat_interleave(3 * COMPONENTS)
        self.masks = hidden[:, None] >= inputs, hidden[:, None] >= hidden, outputs[:, None] > hidden
        self.maps = nn.ModuleList(nn.Linear(*mask.T.shape) for mask in self.masks)
        for parameter in self.maps[-1].parameters():
            parameter.data *= 0.1  # close to the identity at first

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The transformed rows, and each one's log Jacobian."""
        state = x
        for depth, (step, mask) in enumerate(zip(self.maps, self.masks, strict=True)):
            state = linear(silu(state) if depth else state, step.weight * mask, step.bias)
        shares, centres, log_slopes = state.reshape(*x.shape, 3, COMPONENTS).unbind(2)
        shares, t = shares.log_softmax(-1), (x[..., None] - centres) * log_slopes.clamp(-6, 6).exp()
        low, high = logsigmoid(t), logsigmoid(-t)
        below, above = (shares + low).logsumexp(-1), (shares + high).logsumexp(-1)
        density = (shares + low + high + log_slopes.clamp(-6, 6)).logsumexp(-1)
        return below - above, (density - below - above).sum(-1)


class Flow(nn.Module):
    def __init__(self, columns: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(columns) for _ in range(LAYERS))

    def forward(self, x: Tensor) -> Tensor:
        total = 0.0
        for layer in self.layers:
            x, log_jacobian = layer(x.flip(1))
            total += log_jacobian
        return total + torch.distributions.Normal(0.0, 1.0).log_prob(x).sum(1)


def log_density(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """From a running average of the weights, at its best epoch on a held-out eighth."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    parts = *np.split(train, [len(train) // 8]), test
    held, rows, at = (torch.from_numpy(part).float() for part in parts)
    flow = Flow(train.shape[1])
    batches = -(-len(rows) // BATCH)
    average = AveragedModel(flow, multi_avg_fn=get_ema_multi_avg_fn(1 - 0.5 / batches))
    optimiser = torch.optim.AdamW(flow.parameters(), 5e-3, weight_decay=0.1, fused=True)
    scores = []
    while len(scores) < MOST_EPOCHS and len(scores) - np.argmax([-np.inf, *scores]) < PATIENCE:
        for batch in rows[torch.randperm(len(rows))].chunk(batches):
            flow(batch).mean().neg().backward()
            nn.utils.clip_grad_norm_(flow.parameters(), 3)
            optimiser.step()
            optimiser.zero_grad()
            average.update_parameters(flow)
        with torch.no_grad():
            scores.append(average(held).clamp(min=-50).mean().item())
            if scores[-1] == max(scores):
                answer = average(at)
    return answer.double().numpy()
