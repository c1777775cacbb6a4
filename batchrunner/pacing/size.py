"""Moved."""

from batchrunner.pacing.allowances import Size, size_of

__all__ = ["Size", "size_of"]
