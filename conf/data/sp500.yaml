source: sp500
start: null
end: null
interval: null
adjust: true
