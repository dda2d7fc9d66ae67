# 32 px photos, enlarged for a pretrained ConvNeXt that is fine-tuned.
base: cifar
backbone: convnext_tiny.fb_in22k
network: backbone
image_size: 64
optimiser: adamw
compile: false

views: 2
pool_size: 40000
shift: 4
cutout: 0

queue_epochs: 2

scout_epochs: 0
epochs: 8
epoch_size: 8000
batch_size: 64
learning_rate: 0.00015
weight_decay: 0.05
distance_weight: 40
