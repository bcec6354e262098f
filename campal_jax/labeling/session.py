"""A project as one command finds it, while that command holds the lock."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from campal_jax import keys
from campal_jax.data.folder import Folder
from campal_jax.errors import UserError
from campal_jax.files import PathLike, as_path
from campal_jax.labeling import answers
from campal_jax.labeling.classes import Classes
from campal_jax.labeling.decisions import new_decisions
from campal_jax.labeling.learner import Learner
from campal_jax.labeling.log import Log, Question
from campal_jax.labeling.setup import Setup
from campal_jax.learn.feature_cache import FeatureCache


class Session(NamedTuple):
    """The setup, the folder, the log and the features."""

    setup: Setup
    folder: Folder
    log: Log
    cache: FeatureCache

    def learner(self) -> Learner:
        """The learner of the labels so far."""
        log = self.log
        return Learner(self.setup.settings, self.folder, log.labels, log.classes, self.cache)

    def pending(self) -> list[Question]:
        """The open questions whose pictures are still there, at their present paths."""
        paths = self.folder.paths
        return [q._replace(path=paths[q.id]) for q in self.log.pending if q.id in paths]

    def choose(self, k: int, say: Callable[[str], None]) -> list[Question]:
        """Up to `k` new questions."""
        log, learner = self.log, self.learner()
        key = keys.derive(jax.random.key(learner.settings.seed), len(log.rounds))
        skipped = log.answers.keys() - log.labels.keys()
        asked = sorted({question.id for question in log.questions} | skipped)
        picked, random = learner.choose(key, asked, k, say)
        ids = learner.ids[np.append(picked, random)]
        chosen = [Question(x, self.folder.paths[x], n >= len(picked)) for n, x in enumerate(ids)]
        # Mixed, so that a person who stops halfway has answered some of both kinds.
        return [chosen[place] for place in keys.generator(key).permutation(len(chosen))]

    def renamed(self) -> dict[str, str]:
        """The paths at which the person would now find another picture than the log has there."""
        holders, ids = self.log.holders, self.folder.ids
        paths = (*filter(ids.__contains__, holders), *(q.path for q in self.pending()))
        return {p: ids[p] for p in paths if p not in holders or holders[p][-1].id != ids[p]}

    def read(self, file: PathLike | Mapping[str, str], classes: Classes) -> answers.Given:
        """The answers in `file`."""
        if isinstance(file, Mapping):
            return answers.from_dict(file, self.folder, self.log, classes)
        try:
            return answers.from_file(as_path(file), self.folder, self.log, classes)
        except UserError as error:
            raise UserError(f"Nothing was taken from {file}. {error}") from None

    def protect(self, sheet: Path) -> None:
        """Refuses to write over `sheet` if it has answers typed into it that were never taken."""
        if not sheet.exists():
            return
        try:
            given = answers.from_file(sheet, self.folder, self.log, Classes(self.log.classes))
        except UserError as error:
            raise UserError(
                f"{sheet} has been edited, and this would write over it. It cannot be taken as it "
                f"is. {error} To do without it, move it away."
            ) from None
        if self.log.changes(new_decisions(given, self.log)):
            raise UserError(
                f"{sheet} holds answers that have not been taken, and this would write over them. "
                f"Run label --workdir={self.log.path.parent} --file={sheet} first, or move that "
                "file away."
            )
