"""The recognised column names of each role (date, symbol, close, ...). To support another, extend `_ROLE_NAMES`."""

import re
import unicodedata
from functools import lru_cache

# For each role, space-separated regular expressions that must match the whole of `normalize_name(name)`: lower case,
# without accents, spaces or punctuation. If a table has several names of one role, the one listed first is used.
_ROLE_NAMES = {
    "date": "date datetime trad(e|ing)?(date|day) 日期 交易日期 净值日期 fecha data datum tarih дата 날짜 일자 "
    "(データ)?日付 年月日 trddt (dly|mth)?caldt datadate tanggal ngay observationdate pricedate date(utc|gmt) "
    "timestamp opentime (gmt|local|utc)time timeopen tradetime time 时间 交易时间 day month week year period dt ds "
    "index unix(time(stamp)?)? epoch ts t",
    "time": "time tradetime 时间 hora heure zeit uhrzeit czas",
    "symbol": "symbol ticker(symbol)? tscode code (stock|sec|security|index)(code|symbol) (股票|证券|指数|基金)?代码 "
    "tckrsymb tic stkcd (證券|股票)代[號碼] 종목코드 (銘柄)?コード secid permno instrument stock asset pair simbolo "
    "uniqueid indexname name company",
    "series": "series sctysrs",
    "open": "open(ing)?(price|value|indexvalue)? pxopen opnpric 开盘价? 開盤價? [开開]市[价價]? 今开 apertura abertura "
    "eroffn(ung(skurs)?)? erster ouv(erture)? otwarcie откр 始値 시가 opnprc (dly)?open(prc)? prcod ac[iı]l[iı]s "
    "pembukaan",
    "high": "high(est)?(price|value|indexvalue)? pxhigh hghpric 最?高[价價]? maxim[oa] max hoch (plus)?haut massimo "
    "najwyzszy макс 高値 고가 hiprc dlyhigh askhi prchd yuksek tertinggi",
    "low": "low(est)?(price|value|indexvalue)? pxlow lwpric 最?低[价價]? minim[oa] min tief (plus)?bas najnizszy мин "
    "安値 저가 loprc dlylow bidlo prcld dusuk terendah",
    "close": "clos(e|ing)(price|value|indexvalue)? closelast indexvalue closeclosepriceadjusted.* clspric 收盘价? "
    "收盤價? 收市价? cierre fechamento schluss(kurs)? cloture chiusura zamkniecie 終値 종가 pxlast clsprc clsindex "
    "(dly|mth)?prc dlyclose prcc[dm] kapan[iı]s 收盤指數 收盘(指数|点位) slotkoers stangningskurs "
    "last(price|tradedprice)? ltp ultimo zuletzt dernier ostatnio 最新[价價] 현재가 現在値 simdi terakhir "
    "settle(ment)?(price)? price(usd)? precio preco kurs cours цена 价格 nav 单位净值 value",
    "adj_close": "adj(usted)?clos(e|ing)(price)? closeadj(usted)? adjusted adj(usted)?price adjcloseadjustedclose.* "
    "(cierre|fechamento)ajustado [前后]?复权收盘价? 調整後終値 수정종가",
    "adj_factor": "adjfactor 复权因子",
    "volume": "volume? tickvol(ume)? vol totalvolume (tot|total)?traded?(quantity|qty|volume) ttltradgvol ttltrdqnty "
    "tottrdqty sharestraded noofshares pxvolume 成交量 交易量 成交股數 [vw]olumen объем 出来高 거래량 dnshrtrd "
    "(dly|mth)vol cshtrd 成交[仟千]股 hac(im)? volume[a-z]{3,5}",
    "previous_close": "(pre|prev|previous|prior|yesterdays?)(day)?clos(e|ing)(price)? prvsclsgpric dlyprevprc lclose "
    "[前昨]日?收[盘盤]?[价價]? 前日終値 전일종가 기준가 (cierre|fechamento)anterior vortag(esschluss)?",
    "change": "(net|price)?(change|chg) [涨漲]跌(额|額|[价價]差)? 前日比 (전일)?대비 var(iacion|iacao|iation|iazione)? "
    "veranderung fark zmiana изм 变动 変化 변동",
    "change_percent": "(dly)?retx (pct|percent(age)?|p)(change|chg) (change|chg)(pct|percent(age)?|ratio|rate) "
    "[涨漲]跌幅 日增长率 変化率 騰落率 등락률 (dly)?ret dretwd dretnd",
}
_ROLE_PATTERNS = {role: [re.compile(name) for name in names.split()] for role, names in _ROLE_NAMES.items()}
PRICE_ROLES = ("open", "high", "low", "close", "adj_close", "adj_factor", "volume")
CHANGE_ROLES = ("previous_close", "change", "change_percent")
"""The roles that relate a close to the previous one, and so reveal splits and dividends."""
_FIELD_ABBREVIATIONS = frozenset(("BID", "ASK", "MID", "VWAP", "AUM", "TNA", "YTD", "MTD", "SHARES", "VOLUME"))


def normalize_name(name: str) -> str:
    """Letters and digits only, in lower case and without accents."""
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    characters = (char for char in decomposed if char.isalnum() and not unicodedata.combining(char))
    return unicodedata.normalize("NFC", "".join(characters))


@lru_cache(maxsize=16384)
def rank_roles(name: str) -> dict[str, int]:
    """The roles that a column called `name` can have, each with the name's rank in `_ROLE_NAMES`; 0 is the best."""
    # Numbering ("4. close"), NSE's prefixes ("CH_CLOSING_PRICE") and units ("Close (USD)") are not part of a name.
    key = normalize_name(re.sub(r"^\s*\d+[a-z]?\.\s|^CH_(TRADE_)?|(?<=.)[(（\[].*[)）\]]", "", name))
    if bilingual := re.fullmatch("([一-鿿]+)([a-z]+)", key):  # one name in two languages, such as 收盘Close
        return {role: rank for role, rank in rank_roles(bilingual[1]).items() if role in rank_roles(bilingual[2])}
    ranks = {
        role: next((rank for rank, pattern in enumerate(patterns) if pattern.fullmatch(key)), None)
        for role, patterns in _ROLE_PATTERNS.items()
    }
    if "%" in name and ranks["change"] is not None:
        return {"change_percent": 0}
    return {role: rank for role, rank in ranks.items() if rank is not None}


def is_price_name(name: str) -> bool:
    """Whether `name` can denote one of `PRICE_ROLES`, which include the volume."""
    return any(role in PRICE_ROLES for role in rank_roles(name))


def is_ticker_name(name: str) -> bool:
    """Whether `name` is spelled as a ticker: AAPL, ^GSPC, BRK-B, EURUSD=X, sh600519, 7203.T or AAPL US Equity."""
    pattern = r"\^?[A-Z0-9][A-Z0-9.=/:& -]*( (Equity|Index|Curncy|Comdty))?|([a-z]{2}\.?)?[0-9]{4,6}(\.[a-z]{1,4})?"
    return bool(re.fullmatch(pattern, name)) and name not in _FIELD_ABBREVIATIONS


def split_role_and_symbol(name: str) -> tuple[str, str] | None:
    """Split a name such as AAPL.Close, Adj Close_AAPL or ('Close', 'AAPL') into (price name, symbol).

    The longest price name wins. None if there is none, or if the rest is a qualifier, as in Prev Close.
    """
    text = re.sub(r"[()'\"]", "", name).strip()
    splits = [(text[: match.start()], text[match.end() :]) for match in re.finditer(r"[\s_.,:|-]+", text)]
    candidates = [
        (price_name, symbol)
        for left, right in splits
        for price_name, symbol in ((left, right), (right, left))
        if is_price_name(price_name)
        and symbol
        and normalize_name(symbol) not in ("pre", "prev", "previous", "change", "pct", "log")
    ]
    return max(candidates, key=lambda candidate: len(candidate[0]), default=None)
