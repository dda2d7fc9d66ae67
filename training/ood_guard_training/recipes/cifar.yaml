# 32 px photos by the ten thousand, from scratch.
base: tiny
image_size: 32
network: whitened
width: 64
optimiser: muon
mixed_precision: true
compile: true

crop: 1
pool_crop: [0.08, 0.9]
blur: 0.3
pool_blur: 0.8
history: 0.5
calibration_size: 2000
pool_size: 1300000
synthetic: 4000
mirror: true
both_ways: true
shift: 3
cutout: 8

outlier_share: 0.5
mined_share: 0.25
candidates: 4
queue_size: 500

scout_epochs: 2
epochs: 30
batch_size: 384
learning_rate: 0.045
weight_decay: 0.01
label_smoothing: 0.1
beta: 0.03
ramp: 0.1
margin: 6
