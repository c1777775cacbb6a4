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
    return Process(socket.gethostname(), os.getpid(), boot, namespace, _state("self")[1])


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
    if _state(str(me.pid))[1] != me.born:
        return False  # this /proc belongs to another namespace
    state, born = _state(str(other.pid))
    return state == "Z" or born not in ("", other.born)


def _state(pid: str) -> tuple[str, str]:
    """A process's state letter and start time, or blanks where there is no /proc."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return "", ""
    return fields[0], fields[19]
