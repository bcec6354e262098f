"""Augmentation: the operators of the paper's Table 5, and the views that stack them."""
