# For throughput: the same head on a frozen MobileNetV3.
backbone: mobilenetv3_large_100.ra_in1k
image_size: 160
precision: float32
width: 1024
