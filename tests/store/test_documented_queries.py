import re
from pathlib import Path

import pytest

from tests.support.provider import Say, error

PAGE = Path(__file__).parents[2] / "docs" / "tables.md"


@pytest.mark.both_databases
def test_every_query_in_the_docs_finds_rows(queue, provider, project):
    provider.script("long", "A long answer. " * 10)
    provider.script("bad", error(400))
    provider.script("doubted", Say("At the limit", output_tokens=20))
    rows = [{"prompt": prompt, "topic": "t"} for prompt in ("long", "bad", "doubted")]
    queue.submit(rows, batch="examples", max_tokens=20, on_length="continue", review_on=[])
    queue.run()

    *queries, _ = re.search(r"```sql\n(.*?)```", PAGE.read_text(), re.DOTALL)[1].split(";")
    assert len(queries) > 1
    for query in queries:
        assert project.sql(query), query
