"""What workers know of each other."""

from msgspec import Struct


class Process(Struct, frozen=True):
    """Enough to tell, from the same host, whether a worker's process still runs."""

    host: str
    pid: int
    boot: str = ""  # the same for all containers on one kernel
    namespace: str = ""  # process ids mean nothing outside it
    born: str = ""  # tells a process from a later one with its id

    def shares_host_with(self, other: "Process") -> bool:
        return self.host == other.host or (self.boot != "" and self.boot == other.boot)

    def can_see(self, other: "Process") -> bool:
        same_kernel = self.boot == other.boot and (self.boot != "" or self.host == other.host)
        return same_kernel and self.namespace == other.namespace


class Activity(Struct, frozen=True, omit_defaults=True):
    """What a worker reports with each heartbeat."""

    rates: dict[str, float] = {}  # jobs a second, by batch
    endpoints: tuple[str, ...] = ()  # those that it is working on
    oldest_calls: dict[str, float] = {}  # by batch: when the oldest call in flight was sent
