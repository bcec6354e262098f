"""The images, and only those labels that have been revealed."""

import dataclasses

import numpy as np

from campal_jax.types import Images, Indices


def _none() -> Indices:
    return np.empty(0, int)


@dataclasses.dataclass(frozen=True)
class Pool:
    """All that a learner or a selector may know. `labels[i]` belongs to `images[labeled[i]]`."""

    images: Images
    labeled: Indices = dataclasses.field(default_factory=_none)
    labels: Indices = dataclasses.field(default_factory=_none)
    withheld: Indices = dataclasses.field(default_factory=_none)  # Never to be asked about.

    @property
    def unlabeled(self) -> Indices:
        """The indices of the images that may still be asked about, in order."""
        return np.delete(np.arange(len(self.images)), np.append(self.labeled, self.withheld))

    def offering(self, candidates: Indices) -> "Pool":
        """The pool in which only `candidates` may be asked about."""
        others = np.setdiff1d(self.unlabeled, candidates, assume_unique=True)
        return dataclasses.replace(self, withheld=np.append(self.withheld, others))

    def reveal(self, indices: Indices, labels: Indices) -> "Pool":
        """The pool after the annotator has answered."""
        labeled, known = np.append(self.labeled, indices), np.append(self.labels, labels)
        return dataclasses.replace(self, labeled=labeled, labels=known)
