import copy

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from trainer.models.small_maps import multiply_small_maps


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 3), (2, 3), (4, 4)])
@pytest.mark.parametrize(
    ("options", "is_plain"),
    [
        ({}, True),
        ({"stride": 2, "bias": False}, True),
        ({"stride": (1, 2)}, True),
        ({"groups": 2}, False),
        ({"padding_mode": "replicate"}, False),
        ({"padding": 2, "dilation": 2}, False),
    ],
)
def test_the_product_equals_the_convolution_in_outputs_and_gradients(shape, options, is_plain):
    torch.manual_seed(0)
    plain = nn.Conv2d(4, 6, 3, **{"padding": 1} | options).double()
    fast = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    multiply_small_maps(fast)
    images = torch.rand(5, 4, *shape, dtype=torch.float64, requires_grad=True)
    seen = []
    for conv in (plain, fast):
        with FlopCounterMode(display=False) as counter:
            output = conv(images)
        gradients = torch.autograd.grad(output.square().sum(), [images, *conv.parameters()])
        seen.append((output, gradients))
    torch.testing.assert_close(*seen)
    convolved = torch.ops.aten.convolution in counter.get_flop_counts()["Global"]
    assert convolved != (is_plain and max(shape) <= 3)
