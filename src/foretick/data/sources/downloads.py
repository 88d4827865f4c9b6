"""The result type, timeouts, retries and error messages that the online sources share."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

import pandas as pd

from foretick.errors import DataError

TIMEOUT = 15.0
"""Seconds per HTTP request."""
RETRY_DELAYS = (1.0, 2.0)
"""Seconds to wait before each retry."""
UNFINISHED_BAR_NOTE = "Dropped today's bar, which is unfinished."


@dataclass(frozen=True, eq=False)
class Download:
    """A symbol's whole history of finished daily bars. `table` has `date`, then any of `column_names.PRICE_ROLES`.

    `ex_dates` are the dates of the dividends and splits, if the provider lists them. They are not cached.
    """

    table: pd.DataFrame
    calendar: str | None
    notes: tuple[str, ...] = ()
    ex_dates: tuple[pd.Timestamp, ...] = ()


class UnavailableError(DataError):
    """An outage, connection error, timeout or rate limit. These failures do not depend on the symbol."""


class RateLimitError(UnavailableError):
    """The one kind of unavailability that is not retried."""


class UnknownSymbolError(DataError):
    """The service responded that it has no such symbol."""


def make_unknown_symbol_error(service: str, hint: str) -> DataError:
    return UnknownSymbolError(f"{service} does not know this ticker; it may be mistyped or delisted. {hint}")


def make_empty_response_error(service: str) -> DataError:
    return DataError(f"{service} knows this ticker but sent an empty reply, with no bars. Try later, or use data=file.")


def make_rate_limit_error(service: str) -> DataError:
    return RateLimitError(f"{service} refused the request, probably for its rate limit. Wait, or use another source.")


def make_outage_error(service: str, cause: str) -> DataError:
    return UnavailableError(f"{service} has an outage ({cause}). Try later, or use data=file.")


def make_network_error(service: str, error: Exception) -> DataError:
    cause = "the request timed out" if "timeout" in type(error).__name__.lower() else "no connection"
    return UnavailableError(
        f"{service} cannot be reached ({cause}). Check the network and any proxy, or use data=file."
    )


def make_response_error(service: str, error: Exception) -> DataError:
    return UnavailableError(
        f"{service} sent a reply that cannot be read ({type(error).__name__}), probably due to an outage. Try later."
    )


def get_current_time() -> pd.Timestamp:
    return pd.Timestamp.now("UTC")


def call_with_timeout(call: Callable[[], pd.DataFrame], timeout: float) -> pd.DataFrame:
    """Run a `call` that can block indefinitely, and raise TimeoutError after `timeout` seconds."""
    future: Future[pd.DataFrame] = Future()

    def resolve_future() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    # Unlike an executor's thread, a daemon thread that hangs does not block the interpreter's exit.
    threading.Thread(target=resolve_future, daemon=True).start()
    return future.result(timeout)


def fetch_with_retries(fetch: Callable[[], Download]) -> Download:
    for delay in RETRY_DELAYS:
        try:
            return fetch()
        except RateLimitError:
            raise
        except UnavailableError:
            time.sleep(delay)
    return fetch()
