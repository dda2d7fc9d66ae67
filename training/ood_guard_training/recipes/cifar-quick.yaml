# `cifar` in a fraction of the time, for experiments.
base: cifar
epochs: 6
