# The default for photos: a kernel head on a frozen DINOv2.
backbone: vit_small_patch14_dinov2.lvd142m
image_size: 168
precision: auto

views: 2
crop: 0.6
pool_size: 5000
synthetic: 400

miner: thompson
queue_epochs: 4
posterior_scale: 1

epochs: 8
batch_size: 1024
learning_rate: 0.3
weight_decay: 0.03
class_loss: squared
beta: 0.3
margin: 5
width: 2048
distance_weight: 3
