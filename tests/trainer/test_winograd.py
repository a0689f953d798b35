from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.domainbed.sides import SIZES, Ours
from trainer.models.winograd import LARGEST_SIDE, WinogradConv2d
from trainer.runtime.hardware import Precision
from trainer.training.acceleration.paths import StepPath


def products(convolve, images):
    with FlopCounterMode(display=False) as counter:
        convolve(images)
    return counter.get_total_flops()


@pytest.mark.parametrize("shape", [(1, 1), (4, 4), (5, 8), (14, 14), (15, 3), (LARGEST_SIDE, 6)])
def test_it_equals_the_plain_convolution_up_to_second_derivatives(shape, monkeypatch):
    """IRM, MLDG and their like differentiate a gradient."""
    monkeypatch.setattr("trainer.models.winograd.FEWEST_CELLS", 0)
    torch.manual_seed(0)
    conv = WinogradConv2d(3, 5, 3, padding=1).double().to(memory_format=torch.channels_last)
    images = torch.randn(16, 3, *shape, dtype=torch.float64, requires_grad=True)
    seen, inputs = [], [images, *conv.parameters()]
    for convolve in (conv, partial(nn.Conv2d.forward, conv)):
        output = convolve(images)
        first = torch.autograd.grad(output.square().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(part.square().mean() for part in first), inputs)
        seen.append((output, first, second))
    torch.testing.assert_close(*seen, rtol=1e-9, atol=1e-9)


def test_in_fp32_it_rounds_about_as_the_plain_one_does_with_half_the_products():
    torch.manual_seed(0)
    conv, images = WinogradConv2d(128, 128, 3, padding=1), torch.randn(16, 128, 14, 14)
    exact = nn.functional.conv2d(images.double(), conv.weight.double(), conv.bias.double(), 1, 1)
    assert (conv(images) - exact).norm() / exact.norm() < 3e-6
    assert products(conv, images) < 0.5 * products(partial(nn.Conv2d.forward, conv), images)


@pytest.mark.parametrize(("count", "side"), [(1, 14), (16, LARGEST_SIDE + 1)])
def test_where_it_would_be_slower_it_is_the_plain_convolution(count, side):
    conv, images = WinogradConv2d(2, 2, 3, padding=1), torch.randn(count, 2, side, side)
    assert torch.equal(conv(images), nn.Conv2d.forward(conv, images))


@pytest.mark.parametrize(("method", "count"), [("ERM", 2), ("ANDMask", 0), ("SANDMask", 0)])
def test_methods_that_read_a_gradients_sign_keep_the_plain_convolution(method, count):
    ours = Ours(method, SIZES["small"], Precision(torch.device("cpu"), "fp32"), StepPath.OFF, 1)
    assert sum(isinstance(layer, WinogradConv2d) for layer in ours.method.modules()) == count
