from batchrunner.pacing.pacer import Pacers

__all__ = ["Pacers"]
