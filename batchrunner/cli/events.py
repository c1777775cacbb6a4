"""Moved."""

from batchrunner.cli.console import Console

send_to = Console.take_logs
