"""`report.html` for one run."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from campal_jax.augment.views import Requests, tile_size
from campal_jax.config.parsing import flatten
from campal_jax.experiments.report.charts import line_chart
from campal_jax.runtime import device, tiling
from campal_jax.selectors.base import Query
from campal_jax.storage.templates import render

_LARGEST_THUMBNAIL, SHOWN_PICKS = 64, 6


def view_sheet(query: Query) -> bytes:
    """A PNG with a row for each of the first picks: the original, set apart, and its views."""
    if (pool := query.views) is None or len(pool.images.shape) == 2:
        return b""
    shown, strength = query.indices[:SHOWN_PICKS], query.search.strength
    rows = np.searchsorted(pool.members, shown[np.isin(shown, pool.members)])
    requests = Requests.grid(rows[:, None], np.arange(pool.augmenter.count(strength)), strength)
    shape, numbers = pool.images.shape[1:], np.arange(len(requests.rows))
    size = tile_size(shape)
    # Cut before they leave the device, where a tile is mostly padding.
    parts = (
        device.host_view(pool.render(requests.take(x)))[:count]
        for x, count in tiling.tiles(numbers, size)
    )
    views = np.concatenate([np.asarray(part) for part in parts])
    views = views.reshape(len(rows), -1, *shape)
    step = -(-max(views.shape[2:4]) // _LARGEST_THUMBNAIL)
    gaps = ((0, 0), (0, 0), (1, 1), (1, 1), (0, 0))
    cells = np.pad(views[:, :, ::step, ::step], gaps, constant_values=255)
    count, columns, height, width, channels = cells.shape
    sheet = cells.swapaxes(1, 2).reshape(count * height, columns * width, channels)
    sheet = np.insert(sheet, [width] * 6, 255, axis=1)
    buffer = io.BytesIO()
    Image.fromarray(sheet if channels == 3 else sheet[..., 0]).save(buffer, "png")
    return buffer.getvalue()


def render_run(
    config: Mapping[str, Any], history: Sequence[Mapping[str, Any]], sheets: Mapping[int, bytes]
) -> str:
    """The page for a run's `config.json`, its metrics, and each cycle's `view_sheet`."""
    accuracy = {"Accuracy": {m["num_labeled"]: 100 * m["test_accuracy"] for m in history}}
    strengths = {
        f"{pool.capitalize()} pool": {m["cycle"] + 1: m[f"{pool}_strength"] for m in history}
        for pool in ("labeled", "unlabeled")
    }
    searched = [*config["augment"]["labeled_strengths"], *config["augment"]["unlabeled_strengths"]]
    return render(
        Path(__file__).parent / "run_page.html",
        config=config,
        settings=flatten(config),
        data_name=Path(config["data"]["path"]).name or config["data"]["name"],
        history=history,
        shown=SHOWN_PICKS,
        curve=line_chart("Labels", "Accuracy (%)", accuracy),
        strengths=line_chart("Cycle", "Strength", strengths, [0, *searched]),
        sheets={
            cycle: (base64.b64encode(png).decode(), Image.open(io.BytesIO(png)).width)
            for cycle, png in sheets.items()
        },
    )
