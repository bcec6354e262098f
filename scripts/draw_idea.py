"""Draws the README's picture from the shipped sample and the package's own views.

python scripts/draw_idea.py docs/idea.png
"""

import sys

import jax
from matplotlib.figure import Figure, SubFigure

import campal_jax
from campal_jax.config.recipes import recipe
from campal_jax.data.loading import load_dataset

STRENGTHS, VIEWS = (1, 2, 3, 4), 3
STEPS = {
    (0.24, 0.76): "1. Choose a strength for\nthe labeled images (Eq. 2)",
    (0.77, 0.76): "2. Train the model\non their views",
    (0.77, 0.24): "3. Choose a strength for\nthe unlabeled ones (Eq. 1)",
    (0.24, 0.24): "4. Ask for labels where\nthe views leave it unsure",
}
BLUE = "#0b63b6"


def draw_views(figure: SubFigure) -> None:
    """An image, and three of its views at each strength."""
    image = load_dataset(recipe().data).x_train[:1]
    grid = figure.subplots(VIEWS, 1 + len(STRENGTHS))
    for axes in grid.flat:
        axes.axis("off")
    grid[1, 0].imshow(image[0], cmap="gray", vmin=0, vmax=255)
    grid[1, 0].set_title("An image")
    for strength, column in zip(STRENGTHS, grid.T[1:], strict=True):
        (views,) = campal_jax.make_views(
            jax.random.key(3), image, strength=strength, num_views=VIEWS
        )
        column[0].set_title(f"strength {strength}")
        for axes, view in zip(column, views, strict=True):
            axes.imshow(view, cmap="gray", vmin=0, vmax=255)
    figure.suptitle("Its views, at rising strength", weight="bold")


def draw_cycle(figure: SubFigure) -> None:
    """The four steps in a ring."""
    axes = figure.subplots()
    axes.axis("off")
    box = {"boxstyle": "round,pad=0.7", "facecolor": "#eef3f8", "edgecolor": BLUE}
    labels = [
        axes.text(*at, text, ha="center", va="center", bbox=box) for at, text in STEPS.items()
    ]
    for start, end in zip(labels, [*labels[1:], labels[0]], strict=True):
        ends = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
        arrow = {"arrowstyle": "-|>", "color": BLUE, "linewidth": 2, **ends}
        axes.annotate("", end.get_position(), start.get_position(), arrowprops=arrow)
    figure.suptitle("One cycle", weight="bold")


def main(path: str) -> None:
    """Saves both halves as one picture."""
    figure = Figure((11, 3.7), layout="constrained")
    left, right = figure.subfigures(1, 2)
    draw_views(left)
    draw_cycle(right)
    figure.savefig(path, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main(sys.argv[1])
