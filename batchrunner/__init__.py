"""Run large batches of LLM prompts from a database queue. Start with `Queue`.

The names in `__all__` are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from batchrunner.core.errors import BatchrunnerError, DatabaseError, InputError, UsageError

if TYPE_CHECKING:
    from batchrunner.api.browse import Page
    from batchrunner.api.charts import Charts
    from batchrunner.api.export import ExportReport
    from batchrunner.api.queue import Queue
    from batchrunner.api.reports import (
        BatchReport,
        CallReport,
        JobReport,
        Left,
        Result,
        RetryReport,
        RunReport,
        StatusReport,
        SubmitReport,
        ToolUse,
        Usage,
        WorkerReport,
    )
    from batchrunner.api.run import Run
else:
    _MODULES = {
        "Charts": "charts",
        "ExportReport": "export",
        "Page": "browse",
        "Queue": "queue",
        "Run": "run",
    }

    def __getattr__(name: str) -> object:
        # Imported on first use, so that `batchrunner --help` need not load SQLAlchemy.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _MODULES.get(name, "reports")
        return getattr(import_module(f"batchrunner.api.{module}"), name)


__all__ = [
    "BatchReport",
    "BatchrunnerError",
    "CallReport",
    "Charts",
    "DatabaseError",
    "ExportReport",
    "InputError",
    "JobReport",
    "Left",
    "Page",
    "Queue",
    "Result",
    "RetryReport",
    "Run",
    "RunReport",
    "StatusReport",
    "SubmitReport",
    "ToolUse",
    "Usage",
    "UsageError",
    "WorkerReport",
]
