"""A project's log: all that was asked and answered, in order. Nothing in it ever changes.

Each line is one command's event, so a crash leaves that command wholly recorded or not at all.
"""

import dataclasses
import datetime
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from campal_jax.errors import UserError

FILE_NAME, FORMAT_VERSION = "labels.jsonl", 1


class Question(NamedTuple):
    """An image that was put to the person. A `random` one counts towards the accuracy estimate."""

    id: str
    path: str
    random: bool


class Answer(NamedTuple):
    """A label for the image whose content has the SHA-256 `id`. None is a skip."""

    id: str
    path: str
    label: str | None


@dataclasses.dataclass
class Log:
    """What the events add up to. Hold the workdir's lock from reading it until after adding."""

    path: Path
    classes: list[str] = dataclasses.field(default_factory=list)
    rounds: list[list[Question]] = dataclasses.field(default_factory=list)
    answers: dict[str, Answer] = dataclasses.field(default_factory=dict)
    sources: set[str] = dataclasses.field(default_factory=set)
    num_events: int = 0

    @classmethod
    def read(cls, workdir: Path) -> "Log":
        """Replays the log of `workdir`, which may have none yet."""
        log = cls(workdir / FILE_NAME)
        lines = log.path.read_bytes().splitlines() if log.path.exists() else []
        for line_number, line in enumerate(lines, 1):
            try:
                event = json.loads(line)
            except ValueError:
                continue  # A write that a crash cut short. Had it counted, a number is now missing.
            try:
                if event["format_version"] > FORMAT_VERSION:
                    raise UserError(f"{workdir} comes from a newer campal_jax. Upgrade to open it.")
                if event["number"] != log.num_events:
                    raise LookupError
                log._apply(event)
            except (LookupError, TypeError):
                raise UserError(
                    f"{log.path} is damaged at or just before line {line_number}. Restore it from "
                    "a copy, or mend that line."
                ) from None
        return log

    def add(self, **event: Any) -> None:
        """Appends an event: any of `classes`, `questions`, and `answers` with their `source`."""
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        event = {"format_version": FORMAT_VERSION, "number": self.num_events, "time": now} | {
            name: [x._asdict() for x in value] if name in ("questions", "answers") else value
            for name, value in event.items()
            if value
        }
        with self.path.open("a+b") as file:
            # After a write that was cut short, start on a line of our own.
            file.seek(max(file.tell() - 1, 0))
            start = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(start + json.dumps(event).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self._apply(event)

    def _apply(self, event: dict[str, Any]) -> None:
        self.num_events += 1
        self.classes += event.get("classes", [])
        self.sources.add(event.get("source", ""))
        if "questions" in event:
            self.rounds.append([Question(**fields) for fields in event["questions"]])
        for answer in (Answer(**fields) for fields in event.get("answers", [])):
            self.answers[answer.id] = answer

    @property
    def labels(self) -> dict[str, str]:
        """Each labeled image's latest label, by id."""
        return {id_: x.label for id_, x in self.answers.items() if x.label is not None}

    @property
    def pending(self) -> list[Question]:
        """The questions without an answer, oldest first."""
        asked = {question.id: question for questions in self.rounds for question in questions}
        return [question for id_, question in asked.items() if id_ not in self.answers]
