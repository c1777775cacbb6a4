"""Replies that SmolLM3-3B gave when it was asked to go on, some shortened. Model-labelled."""

import pytest

from batchrunner.answer.conclude import Evidence, conclude
from batchrunner.core.call import Reply
from batchrunner.core.endpoint import Traits
from batchrunner.core.job import Job
from batchrunner.core.steps import Send, Turn

TABLE = (
    "| Country         | Capital  | Currency |\n|-----------------|----------|----------|\n"
    "| Belgium          | Brussels  | Euro (EUR) |\n| Brazil           | Brasília"
)
ROW = "| Brazil           | Brasília"
STACK = (
    "```javascript\nclass Stack {\n  pop() {\n    if (this.isEmpty()) {\n"
    '      throw new Error("Stack is empty");\n    }\n    return this.items.pop();\n  }'
)
POP = "return this.items.pop();\n  }"
PEEK = '  peek() {\n    if (this.isEmpty()) {\n      throw new Error("Stack is empty");\n    }\n'
PACKAGE = '```json\n{\n  "name": "my-app",\n  "scripts": {\n    "test": "mocha",\n    "deploy": "'
DEPLOY = '"test": "mocha",\n    "deploy": "'
FUJI = "富士山は日本の最高峰です。山頂は常に雪に覆われ、春には桜やカエデが"
EUROPE = "Europe - Occupying about 2% of the Earth's land area, it is the second smallest.\n"
LAST = "7. Australia - Known for its"
ELEMENTS = "| Element | Number |\n|---|---|\n| Silicon | 14 |\n| Phosphorus| 15           |\n|"
PHOSPHORUS = "| Phosphorus| 15           |\n|"
MERGE = (
    "def merge_sort(arr):\n    if len(arr) <= 1:\n        return arr\n    mid = len(arr) // 2\n"
    "    left = merge_sort(arr[:mid])\n    right = merge_sort(arr[mid:])\n"
    "    return merge(left, right)\n\n"
)
QUICK = "def quicksort(arr):\n    pivot = arr[len(arr) // 2]\n    left = ["
SORTS = f"```python\n# Here is a merge sort, and after it comes a quicksort.\n{MERGE}{QUICK}"
PARTS = (
    "x for x in arr if x < pivot]\n    middle = [x for x in arr if x == pivot]\n"
    "    right = [x for x in arr if x > pivot]\n    return quicksort(left) + middle\n\n"
)
CLEAR = "\n\n  clear() {\n    this.items = [];\n  }\n"
CARS = (
    "```csv\n11,Jeep Wrangler,Jeep,2009,Regular\n12,Toyota Corolla,Toyota,2008,Regular\n"
    "13,Ford Focus,Ford,2007,Regular\n14,Honda Accord,Honda"
)
CUT, STOP = "output_limit", "finished"

# The text so far, its anchor, the reply and how that ended, and whether it may be joined.
# fmt: off
RECORDED = {
    "a row goes on": (TABLE, ROW, f"{ROW}  | Real (BRL) |\n| Canada", CUT, True),
    "a row becomes a heading": (
        TABLE, ROW, f"{ROW} | Brazilian Real (BRL) |\n|-------------------|---", CUT, False,
    ),
    "our words get into the answer": (
        TABLE, ROW, f"{ROW} | Real |\n\nHere is the table without the earlier lines:", CUT, False,
    ),
    "the table starts over": (TABLE, ROW, TABLE[:100], CUT, False),
    "only the anchor": (TABLE, ROW, ROW, STOP, False),
    "code has lines that come again": (STACK, POP, f"```javascript\n{POP} \n{PEEK}", CUT, True),
    "the anchor is skipped": (STACK, POP, f"```javascript\n{PEEK}", CUT, False),
    "JSON goes on in a new fence": (
        PACKAGE, DEPLOY, f'```json\n    {DEPLOY}npm run build",\n    "lint":', CUT, True,
    ),
    "JSON stops after its line": (
        PACKAGE, DEPLOY, f'```json\n    {DEPLOY}npm run build && npm run start"\n```', STOP, False,
    ),
    "an item comes again under a new number": (
        f"4. South America\n5. {EUROPE}{LAST}", LAST, f"{LAST} wildlife.\n8. {EUROPE}", CUT, False,
    ),
    "a rule finishes the row that was begun": (
        ELEMENTS, PHOSPHORUS, f"{PHOSPHORUS}------------|------|\n| Sulfur | 16", CUT, False,
    ),
    "a row loses its last cells": (
        CARS, CARS[-21:], f"```csv\n{CARS[-21:]}\n15,Toyota RAV4,Toyota,2019,Regular", CUT, False,
    ),
    "a class is closed": (STACK, POP, f"```javascript\n{POP}{CLEAR}}}\n```", STOP, True),
    "a class is left open": (STACK, POP, f"```javascript\n{POP}{CLEAR}```", STOP, False),
    "a function is finished": (SORTS, QUICK, f"```python\n{QUICK}{PARTS}", CUT, True),
    "an earlier one follows it": (SORTS, QUICK, f"```python\n{QUICK}{PARTS}{MERGE}", CUT, False),
    "Japanese goes on": (FUJI, FUJI[13:], f"{FUJI[13:]}咲きます。", STOP, True),
}
# fmt: on


@pytest.mark.parametrize(
    ("text", "anchor", "piece", "outcome", "joined"), RECORDED.values(), ids=RECORDED
)
def test_a_recorded_reply(text, anchor, piece, outcome, joined):
    send = Send("continuation", 100, (), Turn(text, Reply(CUT, text)), "prompt", anchor)
    call = conclude(Job({}), [], send, Reply(outcome, piece), Evidence(Traits(), 0.0))
    assert call.reply.cause == (None if joined else "missed")
