"""Selectors: how the next images are picked, whatever trained the model. One paper per file."""
