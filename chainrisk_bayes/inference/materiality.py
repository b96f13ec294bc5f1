"""When a difference is large enough to matter. A huge ledger shows up any flaw, however slight."""

MATERIAL = 1.1


def differ_materially(first: float, second: float) -> bool:
    """Return whether two chances, or their complements, are further apart than by the factor `MATERIAL`."""
    sides = ((first, second), (1 - first, 1 - second))
    return any(max(side) > MATERIAL * min(side) for side in sides if min(side) >= 0)
