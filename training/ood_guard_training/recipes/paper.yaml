# The network and settings of Ming, Fan and Li (ICML 2022). It needs a GPU.
base: tiny
image_size: 32
network: densenet
width: 12
optimiser: sgd

crop: 1
pool_crop: [0.25, 0.25]
history: 0
pool_size: 1300000
synthetic: 20
mirror: true
shift: 4
scout_epochs: 0

posterior_scale: 20

epochs: 100
batch_size: 64
learning_rate: 0.1
rate_shape: staircase
weight_decay: 0.0001
beta: 0.1
ramp: 0
margin: 18
outlier_margin: -7
