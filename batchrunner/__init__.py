"""Run large batches of LLM prompts from a database queue. Start with `Queue`.

The names in `__all__` are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from batchrunner.core.errors import (
    BatchrunnerError,
    CheckFailed,
    DatabaseError,
    InputError,
    RunStopped,
    UsageError,
)

if TYPE_CHECKING:
    from batchrunner.api.browse import Page
    from batchrunner.api.charts import Charts
    from batchrunner.api.compare_reports import Answer, ComparedRow, Comparison, Side, SideBySide
    from batchrunner.api.export import ExportReport
    from batchrunner.api.importing import ImportReport
    from batchrunner.api.job_report import CallReport, JobReport, ToolUse, TurnReport, VerdictReport
    from batchrunner.api.queue import Queue
    from batchrunner.api.recheck import Move, RecheckReport
    from batchrunner.api.reports import (
        BatchReport,
        Left,
        Result,
        RetryReport,
        RunReport,
        StatusReport,
        UploadReport,
        Usage,
        Wait,
        WorkerReport,
    )
    from batchrunner.api.run import Run
    from batchrunner.intake.report import SubmitReport
else:
    _MODULES = {
        **dict.fromkeys(
            "Answer ComparedRow Comparison Side SideBySide".split(), "api.compare_reports"
        ),
        **dict.fromkeys(
            "CallReport JobReport ToolUse TurnReport VerdictReport".split(), "api.job_report"
        ),
        "Charts": "api.charts",
        "ExportReport": "api.export",
        "ImportReport": "api.importing",
        "Move": "api.recheck",
        "Page": "api.browse",
        "Queue": "api.queue",
        "RecheckReport": "api.recheck",
        "Run": "api.run",
        "SubmitReport": "intake.report",
    }

    def __getattr__(name: str) -> object:
        # Imported on first use, so that `batchrunner --help` need not load SQLAlchemy.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = _MODULES.get(name, "api.reports")
        return getattr(import_module(f"batchrunner.{module}"), name)


__all__ = [
    "Answer",
    "BatchReport",
    "BatchrunnerError",
    "CallReport",
    "Charts",
    "CheckFailed",
    "ComparedRow",
    "Comparison",
    "DatabaseError",
    "ExportReport",
    "ImportReport",
    "InputError",
    "JobReport",
    "Left",
    "Move",
    "Page",
    "Queue",
    "RecheckReport",
    "Result",
    "RetryReport",
    "Run",
    "RunReport",
    "RunStopped",
    "Side",
    "SideBySide",
    "StatusReport",
    "SubmitReport",
    "ToolUse",
    "TurnReport",
    "UploadReport",
    "Usage",
    "UsageError",
    "VerdictReport",
    "Wait",
    "WorkerReport",
]
