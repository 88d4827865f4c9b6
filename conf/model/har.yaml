_target_: foretick.models.har.Har
name: har
week: 5 # bars in the short trailing mean of the variance
month: 22 # bars in the long trailing mean
leverage: true # add regressors for a negative return over the last bar and the last week
loss: qlike # the regression's loss: qlike, or squared for least squares on the log variance
shrinkage: 30.0 # ridge penalty on the slopes, which matters on short histories only
space:
  week: {low: 2, high: 10}
  month: {low: 15, high: 66}
  leverage: {choices: [true, false]}
  loss: {choices: [qlike, squared]}
