"""The verdict on each claim of a sweep, from paired differences on all its data sets."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from campal_jax.config.sweeps import Claim
from campal_jax.errors import UserError
from campal_jax.experiments.report.statistics import Summary
from campal_jax.experiments.report.study import Panel
from campal_jax.experiments.report.tables import Table, with_interval
from campal_jax.storage import files

_FILE, _FORMAT_VERSION = "claims.json", 1


def write_claims(root: Path, claims: Sequence[Claim]) -> None:
    """Keeps the claims beside the runs, so that a report needs no sweep file."""
    stored = {"format_version": _FORMAT_VERSION, "claims": [x._asdict() for x in claims]}
    files.write_whole(root / _FILE, json.dumps(stored, indent=2).encode())


def read_claims(root: Path) -> list[Claim]:
    """The claims of the sweep that has written to `root`, if it had any."""
    if not (path := root / _FILE).exists():
        return []
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > _FORMAT_VERSION:
            raise UserError(f"{path} comes from a newer campal_jax. Upgrade to open it.")
        return [Claim(**claim) for claim in stored["claims"]]
    except (json.JSONDecodeError, LookupError, TypeError) as error:
        raise UserError(f"{path} is damaged ({error}). The sweep writes it anew.") from error


def leads(claim: Claim, panel: Panel) -> list[float]:
    """Each seed's lead over the best rival, at the largest count of labels that all have.

    The other seeds say which rival is best, so that none of them wins by this seed's luck.
    """
    named = {arm.given_name.rpartition("/")[2]: arm for arm in panel.arms}
    names = claim.method, *claim.rivals
    if not named.keys() >= set(names):
        return []
    finished = [
        {seed: run.history for seed, run in named[name].runs.items() if run.finished}
        for name in names
    ]
    found = []
    for seed in sorted(set.intersection(*map(set, finished))):
        curves = [{m["num_labeled"]: m["test_accuracy"] for m in runs[seed]} for runs in finished]
        if shared := set.intersection(*map(set, curves)):
            found.append([100 * curve[max(shared)] for curve in curves])
    if len(found) < 1 + (len(claim.rivals) > 1):
        return []
    ours, theirs = np.array(found)[:, 0], np.array(found)[:, 1:]
    best = (theirs.sum(0) - theirs).argmax(1)
    return (ours - theirs[np.arange(len(best)), best]).tolist()


def verdict_on(claim: Claim, lead: Summary) -> str:
    """It holds above 0. It does not if the interval rules out the claimed effect, or any."""
    low, high = lead.interval
    return "holds" if low > 0 else "does not" if high <= (claim.effect or 0) else "undecided"


def claims_table(claims: Sequence[Claim], panels: Sequence[Panel]) -> Table:
    """A row for each claim, with the mean on each data set where there are several."""
    rows, is_split = [], len(panels) > 1
    for claim in claims:
        each = [leads(claim, panel) for panel in panels]
        pooled = [lead for found in each for lead in found]
        row = [claim.text, "" if claim.effect is None else f"{claim.effect:+.2f}"]
        if pooled:
            row += [with_interval(lead := Summary.of(pooled)), verdict_on(claim, lead)]
        else:
            row += ["", "not run"]
        means = [f"{np.mean(found):+.2f}" if found else "" for found in each]
        rows.append([*row, str(len(pooled)), *means * is_split])
    header = ["Claim", "Claimed effect", "Measured", "Verdict", "Pairs"]
    caption = (
        "Points of accuracy, seed by seed, with the 95% t interval over all data sets. A claim "
        "holds if that lies above 0, and does not if it rules out the claimed effect, or any gain."
    )
    bold = frozenset((number, 3) for number, row in enumerate(rows) if row[3] == "holds")
    header += [panel.title for panel in panels] * is_split
    return Table("claims", "Claims", caption, header, rows, bold)
