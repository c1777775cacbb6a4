"""The ways in which servers limit calls, with time as an argument."""

import heapq
import math
import random
from collections import deque

from batchrunner.pacing.allowances import Quota, Remaining


class Unlimited:
    def admit(self, now):
        """None, or the seconds until this call would have been admitted."""

    def finish(self, now, seconds):
        return now + seconds

    def charge(self, read, written):
        """The tokens of the call just admitted."""

    def quota(self, now):
        pass


class Bucket(Unlimited):
    def __init__(self, rate, size):
        self.rate, self.size, self.level, self.at = rate, size, size, 0.0

    def admit(self, now):
        self.level, self.at = min(self.size, self.level + (now - self.at) * self.rate), now
        if self.level < 1:
            return (1 - self.level) / self.rate
        self.level -= 1
        return None


class TokenQuotas(Unlimited):
    """Input and output tokens a second, each saved up for `span`. A call may overdraw them."""

    def __init__(self, input_rate, output_rate, span):
        self.buckets = [Bucket(rate, rate * span) for rate in (input_rate, output_rate)]

    def admit(self, now):
        return max(filter(None, [bucket.admit(now) for bucket in self.buckets]), default=None)

    def charge(self, read, written):
        for bucket, tokens in zip(self.buckets, (read, written), strict=True):
            bucket.level -= tokens - 1


class FixedWindow(Unlimited):
    def __init__(self, count, span, phase=0.3):
        self.count, self.span, self.ends, self.used = count, span, span * (1 - phase), 0

    def admit(self, now):
        while now >= self.ends:
            self.ends, self.used = self.ends + self.span, 0
        if self.used >= self.count:
            return self.ends - now
        self.used += 1
        return None


class Announcing(FixedWindow):
    def quota(self, now):
        return Quota(requests=Remaining(self.count - self.used, self.ends - now))


class SlidingWindow(Unlimited):
    def __init__(self, count, span):
        self.span, self.times = span, deque([-math.inf] * count, count)

    def admit(self, now):
        if self.times[0] + self.span > now:
            return self.times[0] + self.span - now
        self.times.append(now)
        return None


class Slots(Unlimited):
    """Works on `count` calls at once. The rest wait, or are turned away."""

    def __init__(self, count, queues):
        self.free_at, self.queues = [0.0] * count, queues

    def admit(self, now):
        return None if self.queues or self.free_at[0] <= now else 1.0

    def finish(self, now, seconds):
        done = max(now, self.free_at[0]) + seconds
        heapq.heapreplace(self.free_at, done)
        return done


class Flaky(Unlimited):
    def __init__(self, share):
        self.share, self.dice = share, random.Random(0)

    def admit(self, now):
        return 1.0 if self.dice.random() < self.share else None


class Closed(Unlimited):
    def __init__(self, since, until):
        self.since, self.until = since, until

    def admit(self, now):
        return self.until - now if self.since <= now < self.until else None


# What Retry-After says, given the seconds until a call would be admitted.
RETRY_AFTER = {"none": lambda _: None, "exact": lambda seconds: seconds, "whole": math.ceil}
