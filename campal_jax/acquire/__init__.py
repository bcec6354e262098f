"""Acquisition on arrays: scores, their aggregation over views, set distances and selection."""
