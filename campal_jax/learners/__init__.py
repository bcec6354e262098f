"""Learners: how a model is trained, whatever picks the images. One paper per file."""
