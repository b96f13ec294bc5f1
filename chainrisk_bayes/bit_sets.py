"""Sets as the bits of a whole number, whose unions and intersections cost far less than those of arrays or sets."""

import numpy as np


def as_number(flags: np.ndarray) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


def as_flags(number: int, count: int) -> np.ndarray:
    packed = np.frombuffer(number.to_bytes(count // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").view(np.bool_)
