"""Data sets and their loaders, folders of images, and the pool."""
