"""From an image file to the fixed-size array that training, evaluation and prediction share."""

import io
import math

import numpy as np
from PIL import Image


def canvas_side(image_size: int) -> int:
    """256 for 224: crops are a little smaller than the image, and need the extra detail."""
    return math.ceil(image_size * 8 / 7)


def decode(content: bytes, canvas: np.ndarray) -> tuple[int, int]:
    """Draw an image at the top left of a `(3, side, side)` canvas; return its width and height.

    An axis longer than the canvas is shrunk to fit. With the original size, which is returned,
    crops can still be drawn in the original's geometry.
    """
    image = Image.open(io.BytesIO(content)).convert("RGB")
    width, height = np.minimum(image.size, canvas.shape[-1])
    # Lanczos keeps the detail that the later, bilinear resize would see in the original.
    fitted = image.resize((width, height), Image.Resampling.LANCZOS)
    canvas[:, :height, :width] = np.asarray(fitted).transpose(2, 0, 1)
    return image.size
