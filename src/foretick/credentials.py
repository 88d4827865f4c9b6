"""Masking of the credentials in URLs. It uses patterns, because a malformed URL must be masked too."""

import re
from typing import Any
from urllib.parse import quote, quote_plus, unquote

MASK = "***"
QUERY_SECRET = re.compile(r"([?&;]\w*(?:password|passwd|pwd|secret|token)\w*(?:=|%3D))(.*)", re.IGNORECASE | re.DOTALL)
_USERINFO = re.compile(r"(?<=://)(?!/)(.*)@", re.DOTALL)


def mask_url(text: str) -> str:
    """Mask the userinfo and query password of the URL in `text`, which is one URL or one `key=URL` argument."""
    if "://" not in text:
        return text
    return _USERINFO.sub(f"{MASK}@", QUERY_SECRET.sub(rf"\1{MASK}", text))


def mask_message(message: str, url: str = "") -> str:
    """Mask every URL in `message`, and the password of `url` wherever a library quotes it."""
    secrets = []
    if query := QUERY_SECRET.search(url):
        secrets += [query[2], *re.split("[&=]", query[2])]
    if userinfo := _USERINFO.search(QUERY_SECRET.sub("", url)):
        secrets.append(userinfo[1].partition(":")[2])
    encodings = {
        encoding for raw in secrets for encoding in (raw, unquote(raw), quote(unquote(raw), ""), quote_plus(raw))
    }
    for secret in sorted(encodings - {""}, key=len, reverse=True):
        message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", MASK, message)
    return re.sub(r"://\S+", lambda match: mask_url(match[0]), message)


def mask_config(value: Any) -> Any:
    """Return a copy of a config with `mask_url` applied to every string."""
    if isinstance(value, dict):
        return {key: mask_config(item) for key, item in value.items()}
    if isinstance(value, list):
        return [mask_config(item) for item in value]
    return mask_url(value) if isinstance(value, str) else value
