"""Seeded pictures that no system has seen."""

import numpy as np
from PIL import Image, ImageDraw


def draw_picture(width: int, height: int, random: np.random.Generator) -> Image.Image:
    image = Image.fromarray(random.integers(0, 256, (3, 3, 3), dtype=np.uint8)).resize((width, height))
    pen = ImageDraw.Draw(image)
    for index in range(12):
        x, y, radius = random.random() * width, random.random() * height, random.uniform(0.05, 0.2) * height
        shape = pen.ellipse if index % 2 else pen.rectangle
        shape((x - radius, y - radius, x + radius, y + radius), fill=tuple(random.integers(0, 256, 3).tolist()))
    return image
