"""A regular vine's structure, as integer arrays.

An edge joins two *slots*. In the first tree a slot is a column. In later trees, slot 2e is the
first variable of the previous tree's edge e given its second, and slot 2e + 1 the reverse.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _kernels
from .._data.schema import Schema
from .._io.records import expect
from .._runtime.types import Ints

Links = tuple[Ints, Ints]  # the first and second slot of each edge of one tree
Label = tuple[int, int, tuple[int, ...]]  # the pair's two columns, and the columns given


def neighbourhoods(links: Links, depth: int) -> tuple[Ints, Ints]:
    """(members, sizes): the groups of slots that the tree after `links` may join.

    This is the proximity condition. Edges that share a node form a group, each with the slot
    of its other end, and a spanning tree of each group makes a spanning tree of the whole.
    """
    shared = np.column_stack(links[::-1]).ravel() >> min(depth, 1)
    _, first_seen, group, sizes = np.unique(
        shared, return_index=True, return_inverse=True, return_counts=True
    )
    # Groups go by first appearance, since column numbers must not sway the result.
    members = np.argsort(first_seen[group], kind="stable")
    members = members[sizes[group[members]] > 1]
    sizes = sizes[np.argsort(first_seen)]
    return members.astype(np.int32), sizes[sizes > 1].astype(np.int32)


def edge_labels(trees: Sequence[Links]) -> list[list[Label]]:
    labels: list[list[Label]] = []
    for first, second in trees:
        pairs = zip(first.tolist(), second.tolist(), strict=True)
        if not labels:
            labels.append([(a, b, ()) for a, b in pairs])
            continue
        tree = []
        for a, b in pairs:
            own, partner = labels[-1][a // 2], labels[-1][b // 2]
            given = tuple(sorted((*own[2], own[1 - a % 2])))
            tree.append((own[a % 2], partner[b % 2], given))
        labels.append(tree)
    return labels


def check_structure(trees: Sequence[Links], n_columns: int) -> None:
    """Refuse anything but spanning trees that obey the proximity condition."""
    expect(len(trees) < n_columns, "number of trees")
    for depth, (first, second) in enumerate(trees):
        what, n_nodes = f"tree {depth + 1}", n_columns - depth
        expect(first.shape == second.shape == (n_nodes - 1,), what)
        slots = np.array([first, second])
        expect((slots >= 0) & (slots >> min(depth, 1) < n_nodes), what)
        expect(_spans(slots >> min(depth, 1), n_nodes), what)
        if depth:
            shared = np.column_stack(trees[depth - 1][::-1]).ravel() >> min(depth - 1, 1)
            expect(shared[first] == shared[second], what)


def _spans(ends: Ints, n_nodes: int) -> bool:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(ends.shape[1]), tuple(ends)), shape=(n_nodes, n_nodes))
    return connected_components(graph, directed=False)[0] == 1


def read_structure(structure: Any, schema: Schema) -> list[Links]:
    """The user's trees: lists of edges, each ``(a, b)``, ``(a, b, given)`` or a vine's own."""
    slots: dict[tuple[int, frozenset[int]], int] = {
        (j, frozenset()): j for j in range(len(schema.names))
    }
    trees = []
    try:
        edges_by_tree = [[_read_edge(edge, schema) for edge in tree] for tree in structure]
    except TypeError:
        raise ValueError(
            "structure must be a list of trees, each a list of (a, b, given)"
        ) from None
    for depth, edges in enumerate(edges_by_tree):
        for a, b, given in edges:
            if (a, given) not in slots or (b, given) not in slots:
                raise ValueError(
                    f"structure: the edge between {schema.names[a]!r} and {schema.names[b]!r} in "
                    f"tree {depth + 1} needs {depth} given columns, and must join two edges of "
                    "the tree before that share them"
                )
        ends = [(end, given) for a, b, given in edges for end in (a, b)]
        joined = np.array([slots[end] for end in ends], np.int32)
        trees.append((joined[::2].copy(), joined[1::2].copy()))
        slots = {(end, given | {ends[i ^ 1][0]}): i for i, (end, given) in enumerate(ends)}
    try:
        check_structure(trees, len(schema.names))
    except ValueError as error:
        raise ValueError(f"structure must be made of spanning trees: {error}") from None
    return trees


def _read_edge(edge: Any, schema: Schema) -> tuple[int, int, frozenset[int]]:
    if hasattr(edge, "pair"):
        return edge.pair[0], edge.pair[1], frozenset(edge.given)
    if len(edge) not in (2, 3):
        raise TypeError
    a, b = (schema.position(column, "structure") for column in edge[:2])
    given = edge[2] if len(edge) == 3 else ()
    return a, b, frozenset(schema.position(column, "structure") for column in given)


def maximum_spanning_trees(weights: np.ndarray, members: Ints, sizes: Ints) -> Links:
    """The maximum spanning tree of each group. Ties go to the earlier member."""
    first, second = members[_kernels.spanning_forest(weights, sizes)]
    return first, second
