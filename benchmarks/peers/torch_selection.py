"""Core-set and BADGE in PyTorch: dense, tiled, with a running minimum and factored gradients."""

import torch
from torch import Tensor
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# The views on each side of a tile: within the cache on CPU, and about 1 GB on a GPU.
_TILE = 16384 if DEVICE == "cuda" else 1024


def _inner(a: Tensor, b: Tensor) -> Tensor:
    """All inner products of `[N, V, D]` with `[M, W, D]`, as `[N, V, W, M]`."""
    left, right = a.flatten(0, 1), b.transpose(0, 1).flatten(0, 1)
    if DEVICE == "cpu" and len(b) > 1:
        # A 1x1 convolution reaches oneDNN, which was up to twice as fast as `@` on AMD CPUs.
        maps = left.view(1, len(left), 1, -1).permute(0, 3, 1, 2)
        products = functional.conv2d(maps, right[..., None, None]).permute(0, 2, 3, 1)
    else:
        products = left @ right.T
    return products.reshape(*a.shape[:2], b.shape[1], len(b))


def _set_distances(inner: Tensor, norms_a: Tensor, norms_b: Tensor, kind: str) -> Tensor:
    squared = inner.mul_(-2).add_(norms_a[..., None, None]).add_(norms_b.T)
    if len(norms_b) == 1:
        squared = squared[..., 0]  # PyTorch reduces slowly across a last axis of length 1.
    if kind == "standard":
        distances = squared.flatten(1, 2).amin(1)
    elif kind == "chamfer":
        distances = squared.amin(2).sum(1) + squared.amin(1).sum(1)
    else:
        distances = torch.maximum(squared.amin(2).amax(1), squared.amin(1).amax(1))
    return distances.clamp_(min=0).view(len(norms_a), -1)


def _norms(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1).square_()


def k_center(candidates: Tensor, centers: Tensor, k: int, kind: str) -> list[int]:
    """Greedy farthest-first picks."""
    norms, step = _norms(candidates), _TILE // candidates.shape[1]
    nearest = torch.full((len(candidates),), torch.inf, device=DEVICE)
    for block in centers.split(step):
        block_norms = _norms(block)
        for rows, row_norms, found in zip(
            *(x.split(step) for x in (candidates, norms, nearest)), strict=True
        ):
            distances = _set_distances(_inner(rows, block), row_norms, block_norms, kind)
            torch.minimum(found, distances.amin(1), out=found)
    picks = []
    for _ in range(k):
        picks.append(pick := nearest.argmax()[None])
        distances = _set_distances(_inner(candidates, candidates[pick]), norms, norms[pick], kind)
        nearest = torch.minimum(nearest, distances[:, 0])
        nearest[pick] = -1
    return torch.cat(picks).tolist()


def badge(features: Tensor, probabilities: Tensor, k: int, kind: str) -> list[int]:
    """k-means++ seeding on gradient embeddings."""
    residuals = probabilities.scatter_add(
        -1, probabilities.argmax(-1, keepdim=True), torch.full_like(probabilities[..., :1], -1)
    )
    norms = _norms(features) * _norms(residuals)
    nearest = torch.full((len(features),), torch.inf, device=DEVICE)
    picks = [pick := norms[:, 0].argmax()[None]]
    for _ in range(k - 1):
        inner = _inner(features, features[pick]).mul_(_inner(residuals, residuals[pick]))
        nearest = torch.minimum(nearest, _set_distances(inner, norms, norms[pick], kind)[:, 0])
        nearest[pick] = 0
        picks.append(pick := torch.multinomial(nearest, 1))
    return torch.cat(picks).tolist()
