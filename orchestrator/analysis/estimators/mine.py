"""I(Z;X|Y) by MINE (Belghazi et al., 2018), in nats.

An embedding is a function of its image, so their mutual information has no finite value of its own.
Z here is the embedding plus Gaussian noise. Then I(Z;X|Y) = I(Z;embedding|Y), which needs no image.
"""

import math

import torch
from torch import Tensor, nn

from trainer.errors import InputError

MOST_COMPONENTS = 32
HIDDEN, CLASS_WIDTH = 32, 8
STEPS, PAIRS_A_STEP, LEARNING_RATE = 300, 256, 5e-3
PAIRS_SCORED, CAPPED_QUANTILE = 2**15, 0.95
FEWEST_IN_A_CLASS = 4  # two to fit on and two to score on


def information_given_class(embeddings: Tensor, labels: Tensor, noise: float) -> float:
    """The Donsker-Varadhan bound, fitted on half of each class and scored on the other half."""
    residuals, labels = _within_classes(embeddings, labels)
    is_fitted = torch.arange(len(labels)) % 2 == 0
    fitted = residuals[is_fitted]
    components = torch.linalg.svd(fitted, full_matrices=False).Vh[:MOST_COMPONENTS]
    clean = residuals @ components.T / noise  # the noise now has unit variance
    fitting, scoring = (_Pairs(clean[half], labels[half]) for half in (is_fitted, ~is_fitted))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        critic = _Critic(clean.shape[1], int(labels.max()) + 1)
        optimizer = torch.optim.Adam(critic.parameters(), LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, STEPS)
        for _ in range(STEPS):
            optimizer.zero_grad()
            (-_bound(fitting.scores(critic, PAIRS_A_STEP))).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            # One outlier's exponential could swamp the rest. A capped critic is still a critic.
            cap = fitting.scores(critic, PAIRS_SCORED // 8)[0].quantile(CAPPED_QUANTILE)
            return float(_bound(scoring.scores(critic, PAIRS_SCORED).clamp(max=cap)))


def gaussian_information(embeddings: Tensor, labels: Tensor, noise: float) -> float:
    """Its value if classes were Gaussians with their pooled covariance, which none exceeds."""
    residuals, labels = _within_classes(embeddings, labels)
    variances = torch.linalg.svdvals(residuals).square() / (len(labels) - len(labels.unique()))
    return float(torch.log1p(variances / noise**2).sum() / 2)


def _bound(scores: Tensor) -> Tensor:
    joint, apart = scores
    return joint.mean() - apart.logsumexp(dim=0) + math.log(len(apart))


def _within_classes(embeddings: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Sorted by class, and less each class's mean, which says nothing once Y is given."""
    classes = [embeddings[labels == each].float() for each in labels.unique()]
    if not (classes := [each for each in classes if len(each) >= FEWEST_IN_A_CLASS]):
        raise InputError(f"MINE needs a class with {FEWEST_IN_A_CLASS} validation images or more.")
    counts = torch.tensor([len(each) for each in classes])
    return torch.cat([each - each.mean(dim=0) for each in classes]), torch.repeat_interleave(counts)


class _Critic(nn.Module):
    """It is also given the squares on which Gaussian noise makes the best critic depend."""

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__()
        self.classes = nn.Embedding(class_count, CLASS_WIDTH)
        inputs = 3 * width + CLASS_WIDTH
        self.linear = nn.Linear(inputs, 1)
        self.mlp = nn.Sequential(nn.Linear(inputs, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, 1))

    def forward(self, clean: Tensor, noisy: Tensor, labels: Tensor) -> Tensor:
        parts = [noisy, noisy.square(), (noisy - clean).square(), self.classes(labels)]
        inputs = torch.cat(parts, dim=1)
        return (self.linear(inputs) + self.mlp(inputs))[:, 0]


class _Pairs:
    """Sets each noisy embedding beside its own image's, and beside another's of its class."""

    def __init__(self, clean: Tensor, sorted_labels: Tensor) -> None:
        self.clean, self.labels = clean, sorted_labels
        self.sizes = sorted_labels.bincount()[sorted_labels]
        self.starts = torch.searchsorted(sorted_labels, sorted_labels)

    def scores(self, critic: _Critic, count: int) -> Tensor:
        """`(2, count)`: of pairs that belong together, and of those that do not."""
        rows = torch.randint(len(self.clean), (count,))
        starts, sizes, labels = self.starts[rows], self.sizes[rows], self.labels[rows]
        others = starts + (rows - starts + 1 + (torch.rand(count) * (sizes - 1)).long()) % sizes
        noisy = self.clean[rows] + torch.randn(count, self.clean.shape[1])
        return torch.stack([critic(self.clean[each], noisy, labels) for each in (rows, others)])
