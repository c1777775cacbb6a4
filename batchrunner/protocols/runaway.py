from batchrunner.protocols.streams import Leash

__all__ = ["Leash"]
