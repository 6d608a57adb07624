"""Where to put the nodes of a tree."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, shortest_path
from scipy.spatial.distance import pdist, squareform

from .._runtime.types import Floats

_MOST_RELAXED = 1000  # relaxing takes memory and time in the square of the nodes


def tree_layout(ends: np.ndarray) -> Floats:
    """Points for the nodes that the E x 2 `ends` join, about 1 apart along an edge."""
    n = len(ends) + 1
    graph = coo_array((np.ones(n - 1), tuple(ends.T)), shape=(n, n)).tocsr()
    points = _fan_out(graph)
    if 2 < n <= _MOST_RELAXED:
        # Long paths may bend, or a chain would be one thin line.
        points = _relax(points, shortest_path(graph, directed=False, unweighted=True) ** 0.8)
    points = points - points.mean(0)
    return points @ np.linalg.svd(points, full_matrices=False)[2].T  # the long way across


def _fan_out(graph: coo_array) -> Floats:
    """Each branch gets a wedge in step with its size, so no edges cross."""
    n = graph.shape[0]
    order, parents = breadth_first_order(graph, 0, directed=False)
    sizes = np.ones(n)
    for node in order[:0:-1]:
        sizes[parents[node]] += sizes[node]
    points, free = np.zeros((n, 2)), np.zeros(n)
    for node in order[1:]:
        parent, wedge = parents[node], 2 * np.pi * sizes[node] / n
        free[node], angle = free[parent], free[parent] + wedge / 2
        free[parent] += wedge
        points[node] = points[parent] + (np.cos(angle), np.sin(angle))
    return points


def _relax(points: Floats, distances: Floats) -> Floats:
    """Stress majorisation: move the points until their distances are near the given ones."""
    weights = np.divide(1, distances**2, out=np.zeros_like(distances), where=distances > 0)
    inverse = np.linalg.inv(np.diag(weights.sum(1)) - weights + 1)
    springs = weights * distances
    for _ in range(300 if len(points) < 100 else 80):
        pulls = springs / squareform(pdist(points)).clip(1e-6)
        points = inverse @ (pulls.sum(1)[:, None] * points - pulls @ points)
    return points


def separate(points: Floats, boxes: Floats) -> Floats:
    """Push apart the boxes, of these widths and heights, that overlap around their points."""
    points = points.copy()
    needed = (boxes[:, None] + boxes) / 2
    for _ in range(300):
        apart = points[:, None] - points
        overlap = (needed - np.abs(apart)).clip(0)
        overlap[np.diag_indices(len(points))] = 0
        if overlap.min(2).max() < 0.01:
            break
        shorter = overlap == overlap.min(2, keepdims=True)
        points += 0.3 * (np.sign(apart) * overlap * shorter).sum(1)
    return points
