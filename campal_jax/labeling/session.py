"""A project as one command finds it, while that command holds the lock."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from campal_jax import keys
from campal_jax.data.folder import Folder
from campal_jax.errors import UserError
from campal_jax.files import PathLike, as_path
from campal_jax.labeling import answers
from campal_jax.labeling.learner import Learner
from campal_jax.labeling.log import Answer, Log, Question
from campal_jax.labeling.setup import Setup
from campal_jax.labeling.sheets import Row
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

    def choose(self, k: int) -> list[Question]:
        """Up to `k` new questions."""
        log, learner = self.log, self.learner()
        key = keys.derive(jax.random.key(learner.settings.seed), len(log.rounds))
        skipped = log.answers.keys() - log.labels.keys()
        picked, random = learner.choose(key, sorted({q.id for q in log.questions} | skipped), k)
        ids = learner.ids[np.append(picked, random)]
        chosen = [Question(x, self.folder.paths[x], n >= len(picked)) for n, x in enumerate(ids)]
        # Mixed, so that a person who stops halfway has answered some of both kinds.
        return [chosen[place] for place in keys.generator(key).permutation(len(chosen))]

    def read(
        self, file: PathLike | Mapping[str, str], classes: answers.Classes
    ) -> tuple[dict[str, Answer], str]:
        """The answers in `file`, by id, and a name for this saving of it."""
        finder = answers.Finder(self.folder, self.log)
        if isinstance(file, Mapping):
            given = ((str(path), str(label)) for path, label in file.items() if label is not None)
            rows = [Row(path, label.strip(), path) for path, label in given]
            return answers.resolve(rows, finder, classes), ""
        try:
            found = answers.resolve(answers.read_rows(as_path(file), self.folder), finder, classes)
        except UserError as error:
            raise UserError(f"Nothing was taken from {file}. {error}") from None
        return found, answers.digest(as_path(file), found)

    def protect(self, sheet: Path) -> None:
        """Refuses to go on if `sheet` has answers typed into it that were never taken."""
        if not sheet.exists():
            return
        with contextlib.suppress(UserError):
            given, source = self.read(sheet, answers.Classes(self.log.classes))
            if source in self.log.sources or not answers.changes(given, self.log):
                return
        raise UserError(
            f"{sheet} holds answers that have not been taken, and a query would write over them. "
            f"Run label --workdir={sheet.parent} --file={sheet} first, or move that file away."
        )
