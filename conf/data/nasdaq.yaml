# The NASDAQ Composite, daily from 1999 to 2018. It ships with arch, so it needs no network.
source: nasdaq
start: null # first date, such as 2015-01-01
end: null # last date, inclusive
interval: null # daily, weekly or monthly; null: daily
adjust: true # an index has no splits or dividends, so false gives the same bars
