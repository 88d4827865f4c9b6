"""The base of a result for several symbols or registered names, of which any may have failed."""

from collections.abc import Iterator
from dataclasses import dataclass

from foretick.errors import ForetickError
from foretick.reporting.console import Displayable


@dataclass(frozen=True)
class KeyedResults[Result](Displayable):
    """Each symbol or name is a key of either `results` or `errors`."""

    results: dict[str, Result]
    errors: dict[str, ForetickError]

    def __getitem__(self, key: str) -> Result:
        """The result for `key`. If it failed, its error is raised."""
        if key in self.errors:
            raise self.errors[key]
        return self.results[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)
