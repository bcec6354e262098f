"""Set distances and greedy selection in float64, written for plainness and not for speed."""

import numpy as np

KINDS = ("standard", "chamfer", "hausdorff")


def set_distances(a, b, kind):
    result = np.empty((len(a), len(b)))
    for j, other in enumerate(np.float64(b)):
        squared = ((np.float64(a)[:, :, None] - other) ** 2).sum(-1)
        forth, back = squared.min(2), squared.min(1)
        result[:, j] = {
            "standard": squared.min((1, 2)),
            "chamfer": forth.sum(1) + back.sum(1),
            "hausdorff": np.maximum(forth.max(1), back.max(1)),
        }[kind]
    return result


def k_center(candidates, centers, k, kind):
    picks = []
    nearest = set_distances(candidates, centers, kind).min(1, initial=np.inf)
    while len(picks) < min(k, len(candidates)):
        if picks or len(centers):
            picks.append(int(nearest.argmax()))
        else:
            means = np.float64(candidates).mean(1)
            picks.append(int(((means - means.mean(0)) ** 2).sum(1).argmin()))
        nearest = np.minimum(nearest, set_distances(candidates, candidates[picks[-1:]], kind)[:, 0])
        nearest[picks] = -1
    return picks


def gradients(features, probabilities):
    residuals = np.eye(probabilities.shape[-1])[probabilities.argmax(-1)] - probabilities
    return np.einsum("nvk,nvd->nvkd", residuals, features).reshape(*features.shape[:2], -1)


def cover(candidates, centers, targets, weights, k):
    to_centers, to_candidates = (
        set_distances(x[:, None], targets[:, None], "standard") for x in (centers, candidates)
    )
    picks, gaps = [], to_centers.min(0, initial=4)
    while len(picks) < k:
        costs = np.minimum(gaps, to_candidates) @ weights
        costs[picks] = np.inf
        picks.append(int(costs.argmin()))
        gaps = np.minimum(gaps, to_candidates[picks[-1]])
    return picks
