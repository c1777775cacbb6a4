"""This process, and whether a worker's on the same host still runs, whatever its lease says."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from batchrunner.core.process import Process


def this_process() -> Process:
    boot = namespace = ""
    with suppress(OSError):  # only Linux says
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        namespace = os.readlink("/proc/self/ns/pid")
    me = os.getpid()
    return Process(socket.gethostname(), me, boot, namespace, _born(me) if boot else "")


def is_gone(me: Process, other: Process) -> bool:
    """True only on proof. Without it, the other's lease decides."""
    if not me.can_see(other):
        return False
    try:
        os.kill(other.pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        pass
    return bool(me.born) and _born(other.pid) not in ("", other.born)


def _born(pid: int) -> str:
    """Hundredths of a second after boot, which setting the clock does not move. "" if unknown."""
    import psutil  # slow to import, and only workers and `status` need it

    try:
        if os.readlink("/proc/self") != str(os.getpid()):
            return ""  # this /proc belongs to another namespace
        process, booted = psutil.Process(pid), psutil.boot_time()
        if process.status() == psutil.STATUS_ZOMBIE:
            return "dead"
        return str(round(100 * (process.create_time() - booted)))
    except (psutil.Error, OSError):
        return ""
