# The default for images under 32 px: a small convolutional network from scratch.
backbone: null
image_size: null
precision: float32

views: 4
crop: 0.85
pool_size: 50000
synthetic: 600

epochs: 12
batch_size: 64
learning_rate: 0.004
weight_decay: 0.05
class_loss: cross_entropy
beta: 0.05
ramp: 0.5
margin: 8
width: 24
distance_weight: 0
