"""Training, inference over views, and the two strength searches."""
