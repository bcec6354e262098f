"""The one training loop, with its batches, objectives and optimisers."""
