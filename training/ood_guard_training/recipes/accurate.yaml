# The default for photos: a kernel head on a frozen DINOv2.
backbone: vit_small_patch14_dinov2.lvd142m
image_size: 168
precision: auto

views: 2
crop: 0.6
pool_crop: null
blur: 0
pool_blur: 0
history: 1
calibration_size: 5000
pool_size: 5000
synthetic: 400

miner: thompson
outlier_share: 1
mined_share: 1
candidates: 8
queue_epochs: 4
queue_size: null
posterior_scale: 1

epochs: 8
epoch_size: null
batch_size: 1024
learning_rate: 0.3
rate_shape: triangle
weight_decay: 0.03
class_loss: squared
label_smoothing: 0
beta: 0.3
ramp: 0
margin: 5
outlier_margin: null
width: 2048
distance_weight: 3
