"""A labelling project: a folder of images, and a workdir that remembers the answers."""

import collections
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ml_collections import ConfigDict
from tqdm.auto import tqdm

from campal_jax import files, progress, records
from campal_jax.data.folder import Folder
from campal_jax.errors import UserError
from campal_jax.files import PathLike, as_path
from campal_jax.labeling import answers, questions
from campal_jax.labeling.log import Log
from campal_jax.labeling.predictions import Prediction, predict_images
from campal_jax.labeling.session import Session
from campal_jax.labeling.setup import Setup, scan
from campal_jax.labeling.status import Status
from campal_jax.learn.classifier import Classifier
from campal_jax.learn.feature_cache import FeatureCache
from campal_jax.learn.model_file import model_bytes
from campal_jax.spreadsheet import csv_bytes

MOST_QUESTIONS = 2000
_SECONDS_OF_PATIENCE = 5
_NOTES_SHOWN = 50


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
        """Writes `query.html` and `query.csv` for `count` images, and returns their paths.

        Open questions come first. The first call needs `images`; later ones remember it, and the
        count, the `config` and its `overrides`.
        """
        if count is not None and not 0 < count <= MOST_QUESTIONS:
            raise UserError(f"--count must be from 1 to {MOST_QUESTIONS:,}, but is {count}.")
        changes = {**(overrides or {}), **({"budget.query": count} if count else {})}
        with self._session(images, config, changes) as session:
            log, count = session.log, min(session.setup.settings.budget.query, MOST_QUESTIONS)
            session.protect(self.workdir / questions.SHEET)
            new_classes, asked = (
                answers.Classes(log.classes, classes).new,
                session.pending()[:count],
            )
            new = session.choose(count - len(asked))
            if new or new_classes:
                log.add(classes=new_classes, questions=new)
            session.setup.save(self.workdir)
            contents = questions.question_files(session.folder.root, asked + new, log)
            for name, content in contents.items():
                files.write_whole(self.workdir / name, content)
        if not asked + new:
            self._say("Every image is labeled or skipped, so there is nothing left to ask.")
        else:
            self._say(
                f"{len(asked + new)} images to label, {len(asked)} of them from earlier queries.\n"
                f"Open {self.workdir / questions.PAGE}, or fill in {questions.SHEET} beside it.\n"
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
            log, known = session.log, answers.Classes(session.log.classes, classes)
            given, source = session.read(file, known)
            session.setup.save(self.workdir)
            changed = answers.changes(given, log)
            if changed and source in log.sources:
                self._say(
                    f"This file was taken before, and {len(changed)} of its answers corrected "
                    "since. The corrections stay. To undo them, save the file again."
                )
                return 0
            before = log.labels
            if changed or known.new:
                log.add(classes=known.new, answers=changed, source=source)
            self._report([f"New class: {name}" for name in known.new])
            corrected = (answer for answer in changed if answer.id in before)
            self._report([f"Corrected {x.path}: {before[x.id]} to {x.label}" for x in corrected])
            skips = sum(answer.label is None for answer in changed)
            self._say(
                f"Took {len(changed) - skips} labels and {skips} skips. "
                f"Now {len(log.labels):,} images are labeled, and {len(session.pending())} pending."
            )
        return len(changed)

    def status(self) -> Status:
        """The counts, and the accuracy estimate."""
        with self._session(quietly=True) as session:
            log, paths = session.log, session.folder.paths
            counts = collections.Counter(x.label for x in log.answers.values() if x.id in paths)
            random = [question.id for question in log.questions if question.random]
            return Status(
                images=len(paths),
                counts={name: counts[name] for name in log.classes},
                skipped=counts[None],
                pending=len(session.pending()),
                missing=len(log.labels.keys() - paths.keys()),
                left_out=session.folder.notes(),
                estimate=session.learner().estimate(random),
            )

    def model(self) -> Classifier:
        """The model of all labels so far, which `load_model(workdir)` then gives too."""
        with self._session() as session:
            return self._saved_model(session)

    def predict(
        self, out: PathLike | None = None, *, images: PathLike | None = None
    ) -> list[Prediction]:
        """A label for each file of the project's folder, or of `images`; as CSV in `out`.

        A label that the person gave stands, with a confidence of 1.
        """
        if out and (path := as_path(out)).exists():
            with path.open("rb") as file:
                if file.readline(100).strip() not in (b"path,label,confidence", b""):
                    raise UserError(f"{out} exists and holds no predictions. Give another --out.")
        with self._session() as session:
            model, labels = self._saved_model(session), session.log.labels
            folder = session.folder
            if images:
                folder = Folder.scan(as_path(images), folder.entries)
                self._report(folder.notes())
            rest = [id_ for id_ in folder.paths if id_ not in labels]
            found = predict_images(model, folder.pictures(rest, model.image_shape), rest)
        by_id = {
            x.path: x for x in (*found, *(Prediction(*given, 1.0) for given in labels.items()))
        }
        rows = [
            by_id[e.digest]._replace(path=p) for p, e in folder.entries.items() if not e.problem
        ]
        if out:
            cells = ((questions.path_cell(path), *others) for path, *others in rows)
            files.write_whole(as_path(out), csv_bytes([Prediction._fields, *cells]))
            self._say(f"Wrote {len(rows):,} predictions to {out}.")
        return rows

    @contextlib.contextmanager
    def _session(
        self,
        images: PathLike | None = None,
        config: ConfigDict | None = None,
        changes: Mapping[str, Any] | None = None,
        quietly: bool = False,
    ) -> Iterator[Session]:
        """Locks the workdir, and reads it and the folder as they are now."""
        Setup.read(self.workdir, images, config, changes)  # A mistake leaves no workdir behind.
        with (
            files.locked(self.workdir, _SECONDS_OF_PATIENCE),
            progress.recording(self._verbose),
            FeatureCache(self.workdir / "cache") as cache,
        ):
            setup, log = Setup.read(self.workdir, images, config, changes), Log.read(self.workdir)
            folder = scan(setup.images, self.workdir / "cache")
            self._report([] if quietly else folder.notes())
            yield Session(setup, folder, log, cache)

    def _saved_model(self, session: Session) -> Classifier:
        model = session.learner().model()
        files.write_whole(self.workdir / records.MODEL, model_bytes(model, whole=False))
        return model

    def _report(self, notes: list[str]) -> None:
        for note in notes[:_NOTES_SHOWN]:
            self._say(note)
        if len(notes) > _NOTES_SHOWN:
            self._say(f"And {len(notes) - _NOTES_SHOWN:,} more.")

    def _say(self, line: str) -> None:
        if self._verbose:
            tqdm.write(line)
