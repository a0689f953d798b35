import copy

import pytest
import torch
from torch import nn

from trainer.models.backbone import Backbone
from trainer.models.folding import FoldedConv2d, fold_batch_norm
from trainer.models.weights import Weights


class SharedOutput(nn.Module):
    """The first convolution's output is read twice, so folding it would be wrong."""

    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(3, 3, 3, padding=1) for _ in range(2))
        self.norms = nn.ModuleList(nn.BatchNorm2d(3) for _ in range(2))

    def forward(self, images):
        first = self.convs[0](images)
        return self.norms[1](self.convs[1](first + self.norms[0](first)))


@pytest.mark.parametrize("batch_statistics", [False, True])
@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_byobnet", "shared"])
def test_folding_changes_neither_outputs_nor_gradients(name, batch_statistics):
    torch.manual_seed(0)
    plain = (SharedOutput() if name == "shared" else Backbone(Weights(name), 32)).double().eval()
    for module in plain.modules():
        if isinstance(module, nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                tensor.data.uniform_(0.5, 1.5)
    images = torch.rand(3, 3, 32, 32, dtype=torch.float64)
    folded = copy.deepcopy(plain)
    fold_batch_norm(folded, images[:1])
    folded = copy.deepcopy(folded)  # as workers do, for each trial
    assert any(isinstance(module, FoldedConv2d) for module in folded.modules())

    seen = []
    for model in (plain, folded):
        output = model.train(batch_statistics)(images)
        output.square().mean().backward()
        seen.append((output, [each.grad for each in model.parameters()], model.state_dict()))
    torch.testing.assert_close(*seen)
