# 32 px photos, enlarged for a frozen DINOv2.
image_size: 196
precision: float32
views: 1
calibration_size: 1000
pool_size: 15000
width: 4096
