# 32 px photos, enlarged for a frozen DINOv2.
views: 1
calibration_size: 500
pool_size: 15000
mined_share: 0.25
queue_size: 500
width: 4096
