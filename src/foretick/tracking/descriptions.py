"""Generated Markdown descriptions of runs and experiments, which are never written over a user's own text."""

import hashlib
import re
from dataclasses import dataclass

_SIGNED_TEXT = re.compile(r"(.*)\n\n<!-- foretick (\w*) (\w+) -->", re.DOTALL)
_MARKUP = re.compile(r"[^\w ,.=+^()/-]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.", re.IGNORECASE)
"""Characters that can start emphasis, HTML, a link, an emoji or a table cell. An underscore inside a word cannot."""


@dataclass(frozen=True)
class Description:
    """`input_digest` identifies what `text` was generated from, so that an unchanged input needs no update."""

    text: str
    input_digest: str = ""

    def to_tag(self) -> str:
        """The text with its own digest in a comment, which any edit invalidates."""
        return f"{self.text}\n\n<!-- foretick {self.input_digest} {compute_digest(self.text)} -->"


def parse_description(tag_value: str | None) -> Description | None:
    """Return the generated description in a tag, which may be empty, or None if a user wrote or edited the tag."""
    if not (tag_value and tag_value.strip()):
        return Description("")
    match = _SIGNED_TEXT.fullmatch(tag_value)
    return Description(match[1], match[2]) if match and match[3] == compute_digest(match[1]) else None


def compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def escape_markdown(text: str) -> str:
    """Return one line that renders as `text`, anywhere but at the start of a line."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", " ".join(text.split()))


def format_link(text: str, route: str) -> str:
    return f"[{escape_markdown(text)}]({route})"


def format_code_block(text: str) -> str:
    """Return Markdown that renders each line of `text` literally."""
    return "\n".join(f"    {line}" for line in text.splitlines())
