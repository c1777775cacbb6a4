"""Run large batches of LLM prompts from a database queue. Start with `Queue`.

The names in `__all__` are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_NAMES = {
    "api.browse": "Page",
    "api.budgets": "BudgetReport",
    "api.charts": "Charts",
    "api.compare_reports": "Answer ComparedRow Comparison LabelScore PairedTest Side SideBySide",
    "api.escalate_reports": "EscalateReport Escalation",
    "api.export": "ExportReport",
    "api.importing": "ImportReport",
    "api.job_report": "CallReport JobReport ToolUse TurnReport VerdictReport",
    "api.queue": "Queue",
    "api.recheck": "Move RecheckReport",
    "api.reports": "BatchReport Left Result RetryReport RunReport StatusReport "
    "UploadReport Usage Wait WorkerReport",
    "api.run": "Run",
    "core.errors": "BatchrunnerError CheckFailed DatabaseError InputError RunStopped UsageError",
    "core.hold": "Advice",
    "exports.escalation": "Band",
    "intake.report": "SubmitReport",
    "store.escalations": "Escalated",
}
_MODULES = {name: module for module, names in _NAMES.items() for name in names.split()}

if TYPE_CHECKING:
    from batchrunner.api.browse import Page as Page
    from batchrunner.api.budgets import BudgetReport as BudgetReport
    from batchrunner.api.charts import Charts as Charts
    from batchrunner.api.compare_reports import Answer as Answer
    from batchrunner.api.compare_reports import ComparedRow as ComparedRow
    from batchrunner.api.compare_reports import Comparison as Comparison
    from batchrunner.api.compare_reports import LabelScore as LabelScore
    from batchrunner.api.compare_reports import PairedTest as PairedTest
    from batchrunner.api.compare_reports import Side as Side
    from batchrunner.api.compare_reports import SideBySide as SideBySide
    from batchrunner.api.escalate_reports import EscalateReport as EscalateReport
    from batchrunner.api.escalate_reports import Escalation as Escalation
    from batchrunner.api.export import ExportReport as ExportReport
    from batchrunner.api.importing import ImportReport as ImportReport
    from batchrunner.api.job_report import CallReport as CallReport
    from batchrunner.api.job_report import JobReport as JobReport
    from batchrunner.api.job_report import ToolUse as ToolUse
    from batchrunner.api.job_report import TurnReport as TurnReport
    from batchrunner.api.job_report import VerdictReport as VerdictReport
    from batchrunner.api.queue import Queue as Queue
    from batchrunner.api.recheck import Move as Move
    from batchrunner.api.recheck import RecheckReport as RecheckReport
    from batchrunner.api.reports import BatchReport as BatchReport
    from batchrunner.api.reports import Left as Left
    from batchrunner.api.reports import Result as Result
    from batchrunner.api.reports import RetryReport as RetryReport
    from batchrunner.api.reports import RunReport as RunReport
    from batchrunner.api.reports import StatusReport as StatusReport
    from batchrunner.api.reports import UploadReport as UploadReport
    from batchrunner.api.reports import Usage as Usage
    from batchrunner.api.reports import Wait as Wait
    from batchrunner.api.reports import WorkerReport as WorkerReport
    from batchrunner.api.run import Run as Run
    from batchrunner.core.errors import BatchrunnerError as BatchrunnerError
    from batchrunner.core.errors import CheckFailed as CheckFailed
    from batchrunner.core.errors import DatabaseError as DatabaseError
    from batchrunner.core.errors import InputError as InputError
    from batchrunner.core.errors import RunStopped as RunStopped
    from batchrunner.core.errors import UsageError as UsageError
    from batchrunner.core.hold import Advice as Advice
    from batchrunner.exports.escalation import Band as Band
    from batchrunner.intake.report import SubmitReport as SubmitReport
    from batchrunner.store.escalations import Escalated as Escalated
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        # Imported on first use, so that `batchrunner --help` need not load SQLAlchemy.
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"batchrunner.{_MODULES[name]}"), name)
