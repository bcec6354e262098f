"""`report.html` for a folder of runs, with its tables and figures as files beside it."""

import base64
import collections
import re
from pathlib import Path
from typing import Any

from campal_jax.experiments.report.claims import claims_table, read_claims
from campal_jax.experiments.report.naming import as_typed, name_arms
from campal_jax.experiments.report.study import ENOUGH_SEEDS, Panel, read_study
from campal_jax.experiments.report.tables import Table, complete_tables, short_tables
from campal_jax.experiments.report.verdict import verdict
from campal_jax.storage import files, records
from campal_jax.storage.spreadsheet import csv_bytes
from campal_jax.storage.templates import render

# The order of a panel's parts on the page: tables and figures, by name.
_ORDER = [
    "curves",
    "accuracy",
    "gain",
    "paper",
    "overall",
    "balanced",
    "strengths",
    "heat_map",
    "classes",
    "time",
]


def write_report(workdir: files.PathLike) -> Path:
    """Reports on all runs under `workdir`, and returns the page's path.

    CSV and LaTeX tables go to `tables/`, and PDF and SVG figures to `figures/`.
    """
    root = files.as_path(workdir)
    panels, notes = read_study(root)
    taken: collections.Counter[str] = collections.Counter()
    sections = []
    for panel in panels:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", panel.title).strip("_").lower()[:60] or "data"
        taken[stem] += 1
        sections.append(
            _section(root, stem if taken[stem] == 1 else f"{stem}-{taken[stem]}", panel)
        )
    claims = claims_table(read_claims(root), panels)
    if claims.rows:
        _write_table(root / "tables" / claims.name, claims)
    page = render(
        Path(__file__).parent / "study_page.html",
        title=root.resolve().name,
        claims=claims,
        sections=sections,
        notes=notes,
        order=_ORDER,
        enough=ENOUGH_SEEDS,
    )
    files.write_whole(root / records.REPORT, page.encode(errors="replace"))
    return root / records.REPORT


def _write_table(path: Path, table: Table) -> None:
    files.write_whole(path.with_suffix(".csv"), csv_bytes([table.header, *table.rows]))
    files.write_whole(path.with_suffix(".tex"), table.latex().encode(errors="replace"))


def _section(root: Path, stem: str, panel: Panel) -> dict[str, Any]:
    """Writes a panel's files, and returns what the page shows of it."""
    from campal_jax.experiments.report.figures import (
        draw,  # Importing the package must not load matplotlib.
    )

    usual = name_arms(panel.arms)
    panel.arms.sort(key=lambda arm: arm.rank)
    tables, drawings = short_tables(panel), draw(panel)
    contents = {f"tables/{stem}_{n}.csv": csv_bytes(x) for n, x in complete_tables(panel).items()}
    for name, table in tables.items():
        _write_table(root / "tables" / f"{stem}_{name}", table)
    for name, drawing in drawings.items():
        contents |= {
            f"figures/{stem}_{name}.pdf": drawing.pdf,
            f"figures/{stem}_{name}.svg": drawing.svg,
        }
    for name, content in contents.items():
        files.write_whole(root / name, content)
    runs = [run for arm in panel.arms for run in arm.runs.values()]
    return {
        "stem": stem,
        "panel": panel,
        "verdict": verdict(panel),
        "num_runs": len(runs),
        "devices": sorted({"{count} x {kind}".format(**run.config["device"]) for run in runs}),
        "usual": {key: as_typed(value) for key, value in usual.items()},
        "tables": tables,
        "figures": {
            n: (d.title, d.caption, base64.b64encode(d.svg).decode()) for n, d in drawings.items()
        },
    }
