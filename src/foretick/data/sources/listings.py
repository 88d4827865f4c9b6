"""The market and instrument type of a Chinese security code."""

import re
from dataclasses import dataclass

from foretick.errors import DataError

SYMBOL_HINT = "A share has six digits, such as 600519; a Shanghai index needs its market, such as sh000300."
_MARKET_ALIASES = {"ss": "sh", "xshg": "sh", "xshe": "sz", "cni": "sz"}
# The first match gives a code's market. Any other code is Beijing's.
_CODE_PREFIXES = {
    "sh": ("5", "6", "90"),
    "sz": ("0", "1", "2", "3", "47", "48", "97", "98"),
    "csi": ("93", "95", "99", "H"),
}
_INDEX_PREFIXES = ("sh000", "sz399", "sz47", "sz48", "sz97", "sz98", "bj899", "csi")


@dataclass(frozen=True)
class Listing:
    """A six-character `code` and its `market`: sh, sz, bj, or csi for an index of China Securities Index Co."""

    market: str
    code: str

    def __str__(self) -> str:
        return self.market + self.code

    @property
    def is_index(self) -> bool:
        return str(self).startswith(_INDEX_PREFIXES)

    @property
    def tick(self) -> float:
        """The price increment, which is smaller for funds and for Shanghai's B-shares."""
        return 0.001 if str(self).startswith(("sh5", "sz1", "sh90")) else 0.01


def parse_listing(symbol: str) -> Listing:
    """Parse 600519, sh600519, sh.600519, 600519.SH or 600519.SS. A bare 000001 is the share, not the index."""
    match = re.fullmatch(
        r"(?:(sh|sz|bj|csi)\.?)?([0-9h][0-9]{5})(?:\.(sh|ss|xshg|sz|xshe|cni|bj|csi))?", symbol.lower()
    )
    if not match:
        raise DataError(f"data.symbol is not an A-share code. {SYMBOL_HINT}")
    code = match[2].upper()
    default = Listing(
        next((name for name, prefixes in _CODE_PREFIXES.items() if code.startswith(prefixes)), "bj"), code
    )
    market = match[1] or match[3] or default.market
    listing = Listing(_MARKET_ALIASES.get(market, market), code)
    # Only the codes 000xxx exist in several markets. Vendors label other indices by their publisher or an exchange.
    if listing == default or (code.startswith("000") and listing.is_index):
        return listing
    if default.is_index and "csi" in (listing.market, default.market):
        return default
    raise DataError(f"no share or index has this code in that market. {SYMBOL_HINT}")
