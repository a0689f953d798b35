"""A 3 × 3 convolution with fewer products, for CPUs (Lavin and Gray, 2016).

Tiles of the input and the filter are both evaluated at six points along each axis. There the
convolution is one product for each point, and interpolating gives 4 × 4 outputs.
"""

from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn

from .mnist_cnn import MnistCNN

POINTS = (0.0, 0.7, -0.7, 1.5, -1.5)  # and infinity
SPAN = len(POINTS) + 1
TILE = SPAN - 2
# Transforming costs more than it saves on a small batch, and on a large feature map.
FEWEST_CELLS = 2500
LARGEST_SIDE = 56


class WinogradConv2d(nn.Conv2d):
    """Stride 1 and padding 1. It leaves GPUs, mixed precision and compiled steps to torch."""

    bias: Tensor

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.is_cpu or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
            return super().forward(inputs)
        count, channels, height, width = inputs.shape
        if count * height * width < FEWEST_CELLS or max(height, width) > LARGEST_SIDE:
            return super().forward(inputs)
        constant = partial(torch.as_tensor, dtype=inputs.dtype)
        rows_in, rows_out = map(constant, _axis_transforms(height))
        columns_in, columns_out = map(constant, _axis_transforms(width))
        at_points = constant(_powers(3))
        filters = torch.einsum("ay,bx,oiyx->abio", at_points, at_points, self.weight)

        tiles = _along_both_axes(rows_in, columns_in, inputs.permute(2, 3, 0, 1))
        products = tiles.view(SPAN, len(rows_in) // SPAN, SPAN, -1, channels) @ filters[:, None]
        products = products.view(len(rows_in), len(columns_in), -1)
        outputs = _along_both_axes(rows_out, columns_out, products).view(height, width, count, -1)
        return (outputs.permute(2, 0, 1, 3).contiguous() + self.bias).permute(0, 3, 1, 2)


def use_winograd(model: nn.Module) -> None:
    """Replace the MNIST network's two largest convolutions. Names in the state dict stay."""
    if isinstance(model, MnistCNN):
        for conv in (layer for layer in model.modules() if isinstance(layer, nn.Conv2d)):
            if conv.in_channels == conv.out_channels:
                conv.__class__ = WinogradConv2d


def undo_winograd(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, WinogradConv2d):
            layer.__class__ = nn.Conv2d  # type: ignore[assignment]


def _along_both_axes(rows: Tensor, columns: Tensor, maps: Tensor) -> Tensor:
    """Multiply along the first two axes."""
    by_rows = (rows @ maps.flatten(1)).view(len(rows), maps.shape[1], -1)
    return torch.bmm(columns.expand(len(rows), -1, -1), by_rows)


def _powers(terms: int) -> np.ndarray:
    """Evaluates a polynomial at each point. At infinity its value is its last coefficient."""
    rows = [[point**power for power in range(terms)] for point in POINTS]
    return np.array([*rows, [0] * (terms - 1) + [1]])


@cache
def _axis_transforms(side: int) -> tuple[np.ndarray, np.ndarray]:
    """To the points of every tile, and back. These also pad the input and crop the output."""
    tiles = -(-side // TILE)
    before = np.zeros((SPAN, tiles, tiles * TILE + 2))
    after = np.zeros((tiles * TILE, SPAN, tiles))
    for tile in range(tiles):
        start = tile * TILE
        before[:, tile, start : start + SPAN] = np.linalg.inv(_powers(SPAN)).T
        after[start : start + TILE, :, tile] = _powers(TILE).T
    return before.reshape(SPAN * tiles, -1)[:, 1 : side + 1], after.reshape(-1, SPAN * tiles)[:side]
