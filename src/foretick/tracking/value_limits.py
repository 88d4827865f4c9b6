"""Keys and values that MLflow accepts."""

import hashlib
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

# MLflow's length limits, in characters. PostgreSQL enforces the column lengths that SQLite ignores.
MAX_NAME_LENGTH, MAX_PARAM_LENGTH, MAX_TAG_LENGTH = 250, 6000, 5000


def sanitize_values(values: Mapping[str, Any], max_length: int) -> dict[str, str]:
    return {sanitize_key(key): truncate_text(value, max_length) for key, value in values.items()}


@lru_cache(maxsize=1024)
def sanitize_key(name: str) -> str:
    """Return a key that MLflow accepts. `name` can contain a user's column name, and one invalid key fails a batch."""
    key = re.sub(r"[^\w. -]", "_", name)
    if len(key) <= MAX_NAME_LENGTH:
        return key
    # The digest keeps keys with a common prefix distinct.
    return f"{key[: MAX_NAME_LENGTH - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def truncate_text(value: object, max_length: int) -> str:
    """Return `value` as at most `max_length` characters, without NUL, which PostgreSQL rejects."""
    text = str(value).replace("\0", "")
    return text if len(text) <= max_length else f"{text[: max_length - 3]}..."
