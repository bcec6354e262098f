"""The active learning loop: one cycle, a run's files, and a whole experiment."""
