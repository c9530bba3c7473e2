"""Render assets/small-faces.png: `python -m scripts.small_faces`. It uses the `faces` extra."""

import torch

from explorer.images.pixels import convert_to_pillow, make_image_grid
from explorer.training.avatars import generate_faces
from explorer.training.small_faces import COLUMNS, COUNT, GRID_FILE, IMAGE_SIZE


def main() -> None:
    faces = torch.stack([face for face, _ in generate_faces(COUNT, 0, "small faces")])
    resized = (
        torch.nn.functional.adaptive_avg_pool2d(faces.float(), IMAGE_SIZE).round().to(torch.uint8)
    )
    convert_to_pillow(make_image_grid(resized, COLUMNS, fill=0)).save(GRID_FILE, optimize=True)


if __name__ == "__main__":
    main()
