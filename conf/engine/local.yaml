name: local
workers: null # the number of worker processes; null: one per CPU core
