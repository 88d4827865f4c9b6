"""The URLs in `sweep.storage` and MLFLOW_TRACKING_URI, and the errors from connecting to them."""

import re
from importlib.util import find_spec

from foretick.credentials import QUERY_SECRET, mask_message
from foretick.errors import ConfigError


def is_database_url(url: str) -> bool:
    return re.match(r"(postgres(ql)?|mysql|mssql|sqlite)(\+\w+)?://", url) is not None


def normalize_url(url: str, setting: str) -> str:
    """Percent-encode the password of a database URL, and select an installed driver for `postgresql://`.

    An ambiguous URL is rejected, because part of its password would be resolved as a host name and quoted in errors.
    """
    from sqlalchemy import make_url
    from sqlalchemy.exc import ArgumentError

    invalid_url_error = ConfigError(
        f"{setting} is not a valid URL. Check its scheme, host and port, and percent-encode special "
        "characters in the password and the query: @ as %40, / as %2F, ? as %3F, # as %23, % as %25."
    )
    if url.startswith(("http://", "https://")):
        if re.search(r"://.*[/?#\\\[\]].*@", url):
            raise invalid_url_error
        return url
    if url.startswith("sqlite"):
        return url
    if setting == "MLFLOW_TRACKING_URI" and not is_database_url(url):
        if "://" not in url and re.match(r"[\w+]{2,}:.*@", url):  # credentials that `mask_url` would not recognize
            raise invalid_url_error
        return url
    try:
        parsed = make_url(url)
    except ArgumentError, ValueError:
        raise invalid_url_error from None
    # SQLAlchemy ends the password at the first @ after the first colon, even if that is in the query.
    if re.search(r"://[^:/]*:[^@]*@.*@", url) or (
        parsed.password and (query := QUERY_SECRET.search(url)) and "@" in query[2]
    ):
        raise invalid_url_error
    if parsed.drivername in ("postgres", "postgresql"):
        parsed = parsed.set(drivername="postgresql+psycopg2" if find_spec("psycopg2") else "postgresql+psycopg")
    return parsed.render_as_string(hide_password=False)


def describe_error(error: BaseException, url: str) -> str:
    """Return the cause of a store error on one line, without the SQL statement or the credentials of `url`."""
    text = re.sub(r"\(raised as a result of Query-invoked autoflush[^)]*\)", "", mask_message(str(error), url))
    text = " ".join(re.split(r"\[SQL:|\(Background on this error", text)[0].split()) or type(error).__name__
    if isinstance(error, ImportError) and url.startswith("postgres"):
        return f"{text}. The PostgreSQL driver is missing: install foretick[postgres]."
    return text
