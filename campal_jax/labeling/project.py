"""A labelling project: a folder of images, and a workdir that remembers the answers."""

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ml_collections import ConfigDict
from tqdm.auto import tqdm

from campal_jax.data.folder import Folder
from campal_jax.errors import UserError
from campal_jax.labeling import predictions, questions
from campal_jax.labeling.answers import Given
from campal_jax.labeling.classes import SKIP, Classes
from campal_jax.labeling.decisions import new_decisions
from campal_jax.labeling.log import Answer, Log
from campal_jax.labeling.predictions import Prediction
from campal_jax.labeling.session import Session
from campal_jax.labeling.setup import Setup, scan
from campal_jax.labeling.status import Status
from campal_jax.runtime import progress
from campal_jax.storage import files
from campal_jax.storage.files import PathLike, as_path

if TYPE_CHECKING:
    from campal_jax.models.classifier import Classifier

MOST_QUESTIONS = 2000
_SECONDS_OF_PATIENCE = 5


class Project:
    """The `query`, `label`, `status` and `predict` commands. All state lies in `workdir`."""

    def __init__(self, workdir: PathLike, *, verbose: bool = True) -> None:
        self.workdir = as_path(workdir)
        self._verbose = verbose

    def query(
        self,
        count: int | None = None,
        *,
        images: PathLike | None = None,
        classes: Sequence[str] = (),
        config: ConfigDict | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> list[str]:
        """Writes `query.html`, `.xlsx` and `.csv` for `count` images, and returns their paths.

        Open questions come first. The first call needs `images`; later ones remember it, and the
        count, the `config` and its `overrides`.
        """
        if count is not None and not 0 < count <= MOST_QUESTIONS:
            raise UserError(f"--count must be from 1 to {MOST_QUESTIONS:,}, but is {count}.")
        changes = {**(overrides or {}), **({"budget.query": count} if count else {})}
        with self._session(images, config, changes) as session:
            log, count = session.log, min(session.setup.settings.budget.query, MOST_QUESTIONS)
            for sheet in (questions.SHEET, questions.WORKBOOK):
                session.protect(self.workdir / sheet)
            new_classes, asked = Classes(log.classes, classes).new, session.pending()[:count]
            with session.round() as round_:
                self._report(round_.unused_settings() if config or overrides else [])
                new, renamed = round_.questions(count - len(asked), self._say), session.renamed()
            if new or new_classes or renamed:
                log.add(classes=new_classes, questions=new, renamed=renamed)
            session.setup.save(self.workdir)
            contents = questions.question_files(session.folder, asked + new, log)
            for name, content in contents.items():
                session.write(self.workdir / name, content)
        if not asked + new:
            self._say("Every image is labeled or skipped, so there is nothing left to ask.")
        else:
            self._say(
                f"{len(asked + new)} images to label, {len(asked)} of them from earlier queries.\n"
                f"Open {self.workdir / questions.PAGE}, or fill in {questions.WORKBOOK} or "
                f"{questions.SHEET} beside it.\n"
                f"Then run: label --workdir={self.workdir} --file=ANSWERS.csv"
            )
        return [question.path for question in asked + new]

    def label(
        self,
        file: PathLike | Mapping[str, str],
        *,
        images: PathLike | None = None,
        classes: Sequence[str] = (),
    ) -> int:
        """Takes a file, class folders, or a map from path to label, and counts the new answers.

        The label "skip" sets an image aside. `classes` confirms names that look like slips.
        """
        with self._session(images) as session:
            log, known = session.log, Classes(session.log.classes, classes)
            given = session.read(file, known)
            session.setup.save(self.workdir)
            decisions = new_decisions(given, log)
            changed, before = log.changes(decisions), log.labels
            # Also of a file that changes nothing, so that taking it again later cannot either.
            origin = {"file": given.file, "source": given.source} if given.file else {}
            if (
                decisions
                or known.new
                or (origin and given.answers and given.source not in log.sources)
            ):
                log.add(classes=known.new, answers=decisions, **origin)
            self._report(given.notes)
            self._report([f"New class: {name}" for name in known.new])
            self._report([f"Read {x!r} as {name!r}." for x, name in known.respelled.items()])
            self._report_conflicts(given, changed, before, session)
            skips = sum(answer.label is None for answer in changed)
            self._say(
                f"Took {len(changed) - skips} labels and {skips} skips. "
                f"Now {len(log.labels):,} images are labeled, and {len(session.pending())} pending."
            )
        return len(changed)

    def status(self) -> Status:
        """The counts, and the accuracy estimate."""
        with self._session(read_only=True) as session, session.round() as round_:
            log, paths = session.log, session.folder.paths
            counts = collections.Counter(x.label for x in log.answers.values() if x.id in paths)
            return Status(
                images=len(paths),
                counts={name: counts[name] for name in log.classes},
                skipped=counts[None],
                pending=len(session.pending()),
                missing=len(log.labels.keys() - paths.keys()),
                left_out=session.folder.left_out(),
                notes=session.folder.notes(),
                estimate=round_.estimate(),
            )

    def model(self) -> "Classifier":
        """The model of all labels so far, which `load_model(workdir)` then gives too."""
        with self._session() as session, session.round() as round_:
            return round_.saved_model()

    def predict(
        self, out: PathLike | None = None, *, images: PathLike | None = None
    ) -> list[Prediction]:
        """A label for each file of the project's folder, or of `images`; as a table in `out`.

        `images` is a folder or one file. A label that the person gave stands.
        """
        path = predictions.checked_output(out) if out else None
        with self._session() as session, session.round() as round_:
            if path and "guess" in predictions.header_of(path):
                session.protect(path)
            folder = session.folder
            if images:
                place = as_path(images)
                root, only = (place.parent, [place.name]) if place.is_file() else (place, None)
                folder = Folder.scan(root, folder.entries, only)
            model = round_.saved_model()
            if images:
                self._report(folder.left_out() + folder.notes(model.scale))
            rows = predictions.predict_folder(model, folder, session.log.labels)
        if path:
            session.write(path, predictions.table_bytes(rows, folder, path))
            self._say(f"Wrote {len(rows):,} predictions to {out}.")
        return rows

    @contextlib.contextmanager
    def _session(
        self,
        images: PathLike | None = None,
        config: ConfigDict | None = None,
        changes: Mapping[str, Any] | None = None,
        read_only: bool = False,
    ) -> Iterator[Session]:
        """Reads the workdir and the folder as they are now, under the lock unless `read_only`.

        A reader needs none, since the log only grows and all other files are replaced whole.
        """
        Setup.read(self.workdir, images, config, changes)  # A mistake leaves no workdir behind.
        lock = files.locked(self.workdir, _SECONDS_OF_PATIENCE)
        with contextlib.nullcontext() if read_only else lock, progress.recording(self._verbose):
            setup, log = Setup.read(self.workdir, images, config, changes), Log.read(self.workdir)
            folder = scan(setup.images, self.workdir / "cache")
            self._report([] if read_only else folder.left_out() + folder.notes())
            yield Session(setup, folder, log)

    def _report_conflicts(
        self, given: Given, changed: list[Answer], before: Mapping[str, str], session: Session
    ) -> None:
        """Names each answer that replaced a label, lost to one, or is for a file that has gone."""
        labels = session.log.labels
        self._report(
            [f"Corrected {x.path}: {before[x.id]} to {x.label}" for x in changed if x.id in before]
        )
        lost = [x for x in given.answers.values() if x.label != labels.get(x.id)]
        self._report([f"Kept {x.path} as {labels[x.id]}, not {x.label or SKIP}" for x in lost])
        if lost:
            self._say(
                "An old answer never undoes a later one, nor a skip a label. To change a label "
                "back, give it in a new file that holds only such changes."
            )
        gone = (x.path for x in changed if x.id not in session.folder.paths)
        self._report(
            [f"{path} has since been edited or removed; its answer is kept." for path in gone]
        )

    def _report(self, notes: list[str]) -> None:
        for note in progress.abridged(notes):
            self._say(note)

    def _say(self, line: str) -> None:
        if self._verbose:
            tqdm.write(line)
