"""The on-disk cache of downloads, and the choice among providers. Each provider's bars have a file of their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from foretick.atomic_write import write_atomically
from foretick.data.bars import Dates, format_date
from foretick.data.prices import DataRequest
from foretick.data.sources import downloads
from foretick.data.sources.bar_recovery import RESTATEMENT_RTOL, flag_valid_bars, recover_cached_bars
from foretick.data.sources.downloads import Download
from foretick.errors import DataError
from foretick.formatting import format_count

_CACHE_TTL = pd.Timedelta(hours=6)


@dataclass(frozen=True, eq=False)
class _History:
    """One provider's bars. `cache_time` is when they were downloaded, or None if this call downloaded them."""

    provider: str
    download: Download
    cache_time: pd.Timestamp | None = None

    @property
    def valid_dates(self) -> Dates:
        return _get_valid_dates(self.download.table)


def fetch_with_cache(
    providers: Mapping[str, Callable[[], Download]],
    cache_key: str,
    request: DataRequest,
    cache_directory: Path,
    latest: bool,
) -> Download:
    """Return the history from one of `providers`, which maps names to download functions, in order of preference.

    Unless a cached history is current and `latest` is false, the providers are called until one succeeds. If none
    does, a cached history is returned with a note.
    """
    primary = next(iter(providers))
    file_stems = {name: cache_key if name == primary else f"{cache_key}-{name.lower()}" for name in providers}
    paths = {
        name: cache_directory / request.source / f"{quote(stem, safe='')}.parquet" for name, stem in file_stems.items()
    }
    histories = {name: _read_cache(name, path) for name, path in paths.items()}
    cached_histories, errors = [history for history in histories.values() if history], list[DataError]()
    if latest or not any(_is_current(history, request) for history in cached_histories):
        for name, fetch in providers.items():
            try:
                download = fetch() if cached_histories else downloads.fetch_with_retries(fetch)
                if cached := histories[name]:
                    download = _reconcile_with_cache(cached.download.table, download, request, paths[name])
            except DataError as error:
                errors.append(error)
            else:
                histories[name] = _History(name, _write_cache(download, paths[name]))
                break
    failures = " ".join(map(str, errors))
    if not (candidates := [history for history in histories.values() if history]):
        is_unavailable = all(isinstance(error, downloads.UnavailableError) for error in errors)
        raise (downloads.UnavailableError if is_unavailable else DataError)(failures)
    selected = _select_history(candidates, request)
    notes = []
    if selected.provider != primary:
        first_date = format_date(selected.valid_dates[0])
        notes.append(f"All bars are from {selected.provider} (since {first_date}) instead of {primary}")
    if selected.cache_time is not None:
        notes.append(_describe_cache(selected.cache_time, selected.valid_dates[-1]))
    reason = f", because a new download failed: {failures}" if failures else "."
    origin_notes = [". ".join(notes) + reason] if notes else []
    return replace(selected.download, notes=(*origin_notes, *selected.download.notes))


def _select_history(histories: Sequence[_History], request: DataRequest) -> _History:
    """The first of the `histories` that extend furthest into `request.span`, ignoring those that are truncated."""
    dates = {history: history.valid_dates[history.valid_dates < request.date_range[1]] for history in histories}
    max_bar_count = max(map(len, dates.values()))
    complete_histories = [history for history in histories if not _is_truncated(len(dates[history]), max_bar_count)]
    return max(complete_histories, key=lambda history: dates[history][-1:].tolist())


def _is_truncated(bar_count: int, expected_count: int) -> bool:
    return 2 * bar_count < expected_count


def _is_current(history: _History, request: DataRequest) -> bool:
    """Whether a cached `history` is younger than `_CACHE_TTL`, or was downloaded after the end of `request.span`."""
    assert history.cache_time is not None
    dates = history.download.table["date"].to_numpy(dtype="datetime64[s]")
    has_pending_bars = request.is_in_span(dates[dates > history.valid_dates[-1]]).any()  # trailing null prices
    # In every time zone, a date's session has closed one day after that date ends in UTC.
    covers_span = request.date_range[1] + np.timedelta64(1, "D") <= np.datetime64(
        history.cache_time.tz_localize(None), "s"
    )
    return bool(
        (covers_span and not has_pending_bars) or downloads.get_current_time() - history.cache_time < _CACHE_TTL
    )


def _get_valid_dates(table: pd.DataFrame) -> Dates:
    return np.asarray(table["date"][flag_valid_bars(table)], dtype="datetime64[s]")


def _reconcile_with_cache(cached: pd.DataFrame, download: Download, request: DataRequest, path: Path) -> Download:
    """Return `download` with every valid bar of `cached`, the table in `path`, or raise `DataError`."""
    old_dates, new_dates = _get_valid_dates(cached), _get_valid_dates(download.table)
    is_usable = not _is_truncated(len(new_dates), len(old_dates)) and new_dates[-1] >= old_dates[-1]
    # qfq and hfq add or subtract dividends, so a restatement of them is not a ratio.
    can_rescale = isinstance(request.adjust, bool)
    if not is_usable or not (recovered := recover_cached_bars(cached, download, can_rescale)):
        raise DataError(f"The reply lacks bars that the cache has. To accept it, delete {path}.")
    if _is_equal_within_tolerance(cached, recovered.table):
        return replace(recovered, table=cached)  # keeps the fingerprint, so that a sweep can resume
    notes = _describe_restatement(cached, recovered.table, bool(request.adjust))
    return replace(recovered, notes=recovered.notes + notes)


def _read_cache(provider: str, path: Path) -> _History | None:
    """None if the file is absent or corrupt."""
    try:
        table = pd.read_parquet(path)
        history = _History(provider, Download(table, table.attrs["calendar"]), pd.Timestamp(table.attrs["fetched"]))
        return history if len(history.valid_dates) else None
    except OSError, ValueError, KeyError:
        return None


def _write_cache(download: Download, path: Path) -> Download:
    """Write `download` to `path` and return it, with a note if the write failed."""
    table = download.table.copy()
    table.attrs = {"calendar": download.calendar, "fetched": downloads.get_current_time().isoformat()}
    try:
        write_atomically(path, table.to_parquet(index=False))
    except OSError as error:
        return replace(download, notes=(*download.notes, f"The download could not be cached: {error}."))
    return download


def _is_equal_within_tolerance(old: pd.DataFrame, new: pd.DataFrame) -> bool:
    """Whether the tables are equal, apart from differences in `adj_close` of up to `RESTATEMENT_RTOL`."""
    has_same_labels = list(old) == list(new) and np.array_equal(old["date"], new["date"])
    return has_same_labels and all(
        np.allclose(old[name], new[name], rtol=RESTATEMENT_RTOL if name == "adj_close" else 0, atol=0, equal_nan=True)
        for name in old.columns.drop("date")
    )


def _describe_restatement(old: pd.DataFrame, new: pd.DataFrame, use_adjusted: bool) -> tuple[str, ...]:
    """A note on the closes that differ between the two tables, or no note if none does."""
    column = "adj_close" if use_adjusted and "adj_close" in old and "adj_close" in new else "close"
    merged = old[["date", column]].merge(new[["date", column]], on="date", suffixes=("_old", "_new"))
    change = (merged[f"{column}_new"] / merged[f"{column}_old"] - 1).abs()
    if not len(dates := merged["date"][change > RESTATEMENT_RTOL].to_numpy()):
        return ()
    return (
        f"The source has restated {len(dates):,} closes up to {format_date(dates[-1])}, by up to {change.max():.2%}, "
        "as it does after a dividend or split. The whole history was replaced.",
    )


def _describe_cache(cache_time: pd.Timestamp, last_date: np.datetime64) -> str:
    age = _format_age(downloads.get_current_time() - cache_time)
    return f"From the cache, downloaded {age} ago ({cache_time:%Y-%m-%d %H:%M} UTC), up to {format_date(last_date)}"


def _format_age(age: pd.Timedelta) -> str:
    minutes = max(int(age.total_seconds() // 60), 0)
    if minutes >= 2 * 1440:
        return format_count(minutes // 1440, "day")
    return format_count(minutes // 60, "hour") if minutes >= 120 else format_count(minutes, "minute")
