"""Moved."""

from batchrunner.intake.estimate import target_of as target_of
