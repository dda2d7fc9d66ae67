# `cifar` in a fraction of the time, for experiments.
base: cifar
width: 32
compile: false
scout_epochs: 1
epochs: 5
batch_size: 256
learning_rate: 0.08
cutout: 0
