"""What a schema cannot say."""

import json
from datetime import date


def real_date(text: str) -> bool:
    """An exception fails the answer too, and its message goes into `detail`."""
    fields = json.loads(text)
    return fields["date"] is None or date.fromisoformat(fields["date"]) <= date.today()
