"""Broadcasting of shapes. Unlike NumPy's function, torch.compile can trace this one."""


def broadcast_shapes(first: tuple[int, ...] = (), *others: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return the shape to which all broadcast, or None if there is none."""
    result = tuple(first)
    for other in others:
        if other and result != other:
            excess = len(result) - len(other)
            lengths = list(zip((1,) * -excess + result, (1,) * excess + tuple(other), strict=True))
            if any(a != b and a != 1 and b != 1 for a, b in lengths):
                return None
            result = tuple(b if a == 1 else a for a, b in lengths)
    return result
