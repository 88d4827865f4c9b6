name: ray
workers: null # the number of worker processes; null: one per CPU core of the cluster
address: null # a running cluster's address, such as auto or HOST:6379; null: start a local cluster
