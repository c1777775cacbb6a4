"""Jobs that are ready at one time go through a call's stages together.

A whole call's code outgrows the CPU's caches, where one stage's stays in them from job to job.
"""

import asyncio
from functools import partial

# To await between stages: every other job that is ready runs first.
next_stage = partial(asyncio.sleep, 0)
