"""The network simplex method for transport, in exact integer arithmetic.

The nodes are the sources, then the sinks, then a root. Arcs run from a source to a sink, and their
reduced cost is `cost − potential[source] + potential[sink]`. Each connected component of the plan
is attached to the root at a source, by an arc that never carries flow.

The tree stays strongly feasible (every arc without flow points toward the root), which prevents cycling.
"""

from typing import NamedTuple

import numpy as np

from howfar.runtime.jit import jitable, kernel

_UNLIMITED = 2**63 - 1


class SpanningTree(NamedTuple):
    """A spanning tree, with a circular doubly linked list (the thread) of its nodes in depth-first order."""

    parent: np.ndarray
    flow: np.ndarray
    """The flow on the arc between a node and its parent."""
    potential: np.ndarray
    size: np.ndarray
    """The number of nodes in the subtree."""
    last_descendant: np.ndarray
    """The subtree's last node in the thread."""
    next_node: np.ndarray
    previous_node: np.ndarray


@jitable
def _link_nodes(tree: SpanningTree, first: int, second: int) -> None:
    tree.next_node[first] = second
    tree.previous_node[second] = first


@jitable
def saturate_arc(
    tree: SpanningTree, remaining: np.ndarray, source: int, sink: int, exhausted: np.ndarray, count: int
) -> int:
    """Send as much of the `remaining` masses as possible. Returns the new `count` of `exhausted` nodes."""
    flow = min(remaining[source], remaining[sink])
    remaining[source] -= flow
    remaining[sink] -= flow
    if remaining[sink] == 0:
        tree.parent[sink], tree.flow[sink], exhausted[count] = source, flow, sink
        count += 1
        sink, flow = len(remaining), 0
    if remaining[source] == 0:
        tree.parent[source], tree.flow[source], exhausted[count] = sink, flow, source
        count += 1
    return count


@kernel
def build_greedy_flow(
    tree: SpanningTree,
    remaining: np.ndarray,
    source_count: int,
    sources: np.ndarray,
    sinks: np.ndarray,
    exhausted: np.ndarray,
) -> None:
    """Send the `remaining` masses along the given arcs in order, then along any. Sets `parent` and `flow`.

    Fills `exhausted` with the nodes in the order of their exhaustion, which has children before parents.
    """
    count, arc = np.int64(0), 0
    next_source, next_sink = 0, source_count
    while count < len(remaining):
        if arc < len(sources):
            source, sink = sources[arc], sinks[arc]
            arc += 1
        else:
            while remaining[next_source] == 0:
                next_source += 1
            while remaining[next_sink] == 0:
                next_sink += 1
            source, sink = next_source, next_sink
        if remaining[source] and remaining[sink]:
            count = saturate_arc(tree, remaining, source, sink, exhausted, count)


@kernel
def thread_tree(
    tree: SpanningTree, source_count: int, bottom_up_order: np.ndarray, costs: np.ndarray
) -> None:
    """Complete a tree from its `parent` array. The children of the root keep their potentials."""
    root = len(bottom_up_order)
    for node in range(root + 1):
        tree.size[node], tree.last_descendant[node] = 1, node
    for node in bottom_up_order:
        tree.size[tree.parent[node]] += tree.size[node]
        tree.last_descendant[tree.parent[node]] = tree.last_descendant[node]
    _link_nodes(tree, root, root)
    for k in range(root - 1, -1, -1):
        node = bottom_up_order[k]
        parent = tree.parent[node]
        _link_nodes(tree, node, tree.next_node[parent])
        _link_nodes(tree, parent, node)
        if parent != root:
            tree.potential[node] = tree.potential[parent] + (
                costs[node] if node < source_count else -costs[node]
            )


@kernel
def _move_subtree(tree: SpanningTree, subtree_root: int, new_root: int, attachment: int, flow: int) -> None:
    """Detach the subtree of `subtree_root`, reroot it at `new_root`, and make it a child of `attachment`."""
    parent, size, last_descendant, next_node, previous_node = (
        tree.parent,
        tree.size,
        tree.last_descendant,
        tree.next_node,
        tree.previous_node,
    )
    moved_count, end, predecessor = (
        size[subtree_root],
        last_descendant[subtree_root],
        previous_node[subtree_root],
    )
    _link_nodes(tree, predecessor, next_node[end])
    node = parent[subtree_root]
    while node >= 0 and last_descendant[node] == end:
        last_descendant[node] = predecessor
        node = parent[node]

    # Each node on the path is threaded after its former child, followed by its other descendants.
    node, tail = new_root, last_descendant[new_root]
    preceding, following, child_end = previous_node[node], next_node[tail], tail
    new_parent, child_size = attachment, 0
    while True:
        former_parent = parent[node]
        parent[node] = new_parent
        tree.flow[node], flow = flow, tree.flow[node]
        size[node], child_size = moved_count - child_size, size[node]
        if node == subtree_root:
            break
        new_parent, node = node, former_parent
        next_preceding = previous_node[node]
        _link_nodes(tree, tail, node)
        tail, preceding = preceding, next_preceding
        if last_descendant[node] != child_end:
            _link_nodes(tree, tail, following)
            tail = child_end = last_descendant[node]
            following = next_node[tail]
    while node != attachment:
        last_descendant[node] = tail
        node = parent[node]

    _link_nodes(tree, tail, next_node[attachment])
    _link_nodes(tree, attachment, new_root)
    while node >= 0 and last_descendant[node] == attachment:
        last_descendant[node] = tail
        node = parent[node]


@kernel
def _pivot_on_arc(tree: SpanningTree, source_count: int, source: int, sink: int, reduced_cost: int) -> int:
    """Add an arc to the tree, and return the number of nodes whose potential changed."""
    parent, flow, size = tree.parent, tree.flow, tree.size
    # Flow decreases above sources on the source's side of the cycle, and above sinks on the other.
    # The leaving arc is the last blocking arc along the cycle, starting from its apex.
    left, right = source, sink
    left_leaving = right_leaving = -1
    left_capacity = right_capacity = _UNLIMITED
    while left != right:
        if size[left] < size[right]:
            if left < source_count and flow[left] < left_capacity:
                left_capacity, left_leaving = flow[left], left
            left = parent[left]
        else:
            if right >= source_count and flow[right] <= right_capacity:
                right_capacity, right_leaving = flow[right], right
            right = parent[right]
    apex, pushed = left, min(left_capacity, right_capacity)
    if right_capacity <= left_capacity:
        subtree_root, new_root, attachment, change, shift = right_leaving, sink, source, pushed, -reduced_cost
    else:
        subtree_root, new_root, attachment, change, shift = left_leaving, source, sink, -pushed, reduced_cost

    moved_count = size[subtree_root]
    node, removed_count = new_root, 0
    while node != apex:
        flow[node] += change if node < source_count else -change
        size[node] -= removed_count
        removed_count = moved_count if node == subtree_root else removed_count
        node = parent[node]
    node = attachment
    while node != apex:
        flow[node] -= change if node < source_count else -change
        size[node] += moved_count
        node = parent[node]
    _move_subtree(tree, subtree_root, new_root, attachment, pushed)

    # Only differences of potentials matter, so shift the smaller side. Traversing its segment of
    # the thread from both ends lets the processor follow two dependency chains at once.
    first, final = np.int64(new_root), np.int64(tree.last_descendant[new_root])
    if 2 * moved_count > len(parent):
        first, final = np.int64(tree.next_node[final]), np.int64(tree.previous_node[first])
        moved_count, shift = len(parent) - moved_count, -shift
    potential, next_node, previous_node = tree.potential, tree.next_node, tree.previous_node
    front, back = np.uint32(first), np.uint32(final)
    for _ in range(moved_count // 2):
        potential[front] += shift
        potential[back] += shift
        front, back = np.uint32(next_node[front]), np.uint32(previous_node[back])
    if moved_count % 2:
        potential[front] += shift
    return moved_count


@kernel
def run_pivots(
    tree: SpanningTree,
    source_count: int,
    sources: np.ndarray,
    sinks: np.ndarray,
    costs: np.ndarray,
    tolerance: int,
    block_size: int,
    step_budget: int,
) -> tuple[bool, int]:
    """Pivot on the best arc of each block of arcs in turn, for about `step_budget` steps.

    Returns whether every reduced cost is at least −tolerance, and the number of pivots.
    """
    potential = tree.potential
    start = arcs_since_pivot = pivot_count = 0
    while arcs_since_pivot < len(costs) and step_budget > 0:
        stop = min(start + block_size, len(costs))
        min_reduced_cost, entering = -tolerance, -1
        for arc in range(np.uint64(start), np.uint64(stop)):
            reduced_cost = costs[arc] - potential[sources[arc]] + potential[sinks[arc]]
            if reduced_cost < min_reduced_cost:
                min_reduced_cost, entering = reduced_cost, np.int64(arc)  # type: ignore[assignment]
        arcs_since_pivot += stop - start
        step_budget -= stop - start
        if entering >= 0:
            step_budget -= 100 + _pivot_on_arc(
                tree, source_count, np.int64(sources[entering]), np.int64(sinks[entering]), min_reduced_cost
            )
            arcs_since_pivot = 0
            pivot_count += 1
        start = stop % len(costs)
    return arcs_since_pivot >= len(costs), pivot_count
