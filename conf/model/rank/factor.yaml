_target_: foretick.models.ranking.factor.Factor
name: factor
signal: momentum # momentum (12-1, the baseline), reversal or low_volatility
lookback: null # in bars; null: a year, or a month for reversal
space:
  signal: {choices: [momentum, reversal, low_volatility], baseline: momentum}
  lookback: {low: 2, high: 504, log: true}
