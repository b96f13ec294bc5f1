"""The nodes of decision diagrams, as rows of a flat array, and the kernels that find, drop and copy them.

Nodes 0 and 1 are false and true, and every node comes after its children. Where a path skips a *suppressed* level, that
variable is false, as in a ZBDD. Where it skips any other level, the variable does not matter, as in a BDD.
"""

from typing import NamedTuple

import numpy as np

from chainrisk_bayes.engine.jit import inlined, kernel_if_large

LEVEL, LOW, HIGH, NEXT = range(4)  # A node's columns. Only nodes in a unique table have `NEXT`, in their bucket.
TERMINALS = 2


class Rooted(NamedTuple):
    """One diagram, outside any unique table."""

    nodes: np.ndarray
    root: int


def terminals(levels: int) -> list[tuple[int, int, int]]:
    """Return the rows of false and true, which lie below all levels."""
    return [(levels, 0, 0), (levels, 1, 1)]


@inlined
def hashed(a: int, b: int, c: int, slots: int) -> int:
    """Return one of so many slots, which is a power of 2."""
    key = a * 0x1E3779B97F4A7C15 + b * 0x42B2AE3D27D4EB4F + c * 0x165667B19E3779F9
    return (key >> 30) & (slots - 1)


@kernel_if_large
def rehash(nodes: np.ndarray, buckets: np.ndarray, count: int) -> None:
    for node in range(TERMINALS, count):
        bucket = hashed(nodes[node, LOW], nodes[node, HIGH], nodes[node, LEVEL], len(buckets))
        nodes[node, NEXT] = buckets[bucket]
        buckets[bucket] = node


@kernel_if_large
def renumber(nodes: np.ndarray, number: np.ndarray) -> int:
    """Given 1 for the roots and 0 elsewhere, number the nodes under them afresh, and return their count."""
    for node in range(len(number) - 1, TERMINALS - 1, -1):
        if number[node]:
            number[nodes[node, LOW]] = 1
            number[nodes[node, HIGH]] = 1
    number[0] = 0
    number[1] = 1
    count = TERMINALS
    for node in range(TERMINALS, len(number)):
        if number[node]:
            number[node] = count
            count += 1
    return count


@kernel_if_large
def move(nodes: np.ndarray, number: np.ndarray, target: np.ndarray) -> None:
    """Write each node that has a new number to that row of `target`, which may be `nodes` itself."""
    for node in range(len(number)):
        if number[node] or node == 0:
            row = number[node]
            target[row, LEVEL] = nodes[node, LEVEL]
            target[row, LOW] = number[nodes[node, LOW]]
            target[row, HIGH] = number[nodes[node, HIGH]]


def extract(nodes: np.ndarray, roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the level and children of the nodes under some roots, numbered afresh, and the roots' new numbers."""
    number = np.zeros(int(roots.max(initial=TERMINALS - 1)) + 1, np.int32)
    number[roots] = 1
    extracted = np.empty((renumber(nodes, number), 3), np.int32)
    move(nodes, number, extracted)
    return extracted, number[roots]
