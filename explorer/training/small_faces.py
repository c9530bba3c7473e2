"""The bundled set of small faces, on which a network learns to draw in seconds."""

from torch import Tensor

from explorer.images import normalize_pixels, read_pixels
from explorer.paths import ASSETS

GRID_FILE = ASSETS / "small-faces.png"
COUNT, IMAGE_SIZE, COLUMNS = 512, 32, 32


def small_faces() -> Tensor:
    """512 cartoon faces, (512, 3, 32, 32) in [-1, 1]."""
    cells = read_pixels(GRID_FILE, None).view(3, -1, IMAGE_SIZE, COLUMNS, IMAGE_SIZE)
    return normalize_pixels(cells.permute(1, 3, 0, 2, 4).flatten(0, 1))
