# No hybrid: the `model` group is used.
