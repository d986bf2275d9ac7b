"""Draws the pictures in examples/: two made-up generators, one of which keeps missing its prompt."""

from pathlib import Path

from PIL import Image, ImageDraw

SIZE = 256
OVERSAMPLING = 4

# A prompt, then the shape, colour and count that each generator draws for it.
PROMPTS = {
    "circle": ("a red circle", ("circle", "red", 1), ("square", "green", 1)),
    "squares": ("two blue squares", ("square", "blue", 2), ("circle", "blue", 3)),
    "triangle": ("a green triangle", ("triangle", "green", 1), ("circle", "orange", 1)),
}


def draw(shape: str, colour: str, count: int) -> Image.Image:
    side = SIZE * OVERSAMPLING
    image = Image.new("RGB", (side, side), "white")
    pen = ImageDraw.Draw(image)
    radius = side / (count + 1) * 0.42
    for index in range(count):
        x, y = side * (index + 1) / (count + 1), side / 2
        box = (x - radius, y - radius, x + radius, y + radius)
        if shape == "circle":
            pen.ellipse(box, fill=colour)
        elif shape == "square":
            pen.rectangle(box, fill=colour)
        else:
            pen.regular_polygon((x, y, radius * 1.3), 3, fill=colour)
    return image.resize((SIZE, SIZE), Image.Resampling.BOX)


def main() -> None:
    root = Path(__file__).parent.parent / "examples" / "shapes"
    for name, (prompt, *drawings) in PROMPTS.items():
        for generator, drawing in zip(["careful", "careless"], drawings, strict=True):
            folder = root / generator
            folder.mkdir(parents=True, exist_ok=True)
            draw(*drawing).save(folder / f"{name}.png", optimize=True)
            (folder / f"{name}.txt").write_text(prompt + "\n")
    # Nobody rated these: the share of shape, colour and count that is as asked follows from how they were drawn.
    rows = ["generator,id,share_right"]
    for name, (_, *drawings) in PROMPTS.items():
        for generator, drawing in zip(["careful", "careless"], drawings, strict=True):
            right = sum(own == asked for own, asked in zip(drawing, drawings[0], strict=True))
            rows.append(f"{generator},{name},{right / 3:.2f}")
    (root.parent / "labels.csv").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main()
