"""The local page: a thin face over `Queue`."""

from batchrunner.web.server import serve

__all__ = ["serve"]
