"""Labelling one's own images: the same cycle, with a person as the annotator."""
