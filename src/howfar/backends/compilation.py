"""Detection of `torch.compile`, for code that has no tensor at hand."""

import sys


def is_compiling() -> bool:
    """Return whether `torch.compile` is tracing the caller, which must then not modify global state."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_compiling()
