"""Reports: self-contained pages drawn from a run's files."""
