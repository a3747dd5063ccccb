# The demo's model: small enough to learn a synthetic scene in two minutes, with no download.
_base_ = ["./swdf_quick.py"]

model = dict(
    backbone=dict(pretrained=False, dims=(16, 32, 48, 64), depths=(1, 1, 1, 1)),
    neck=dict(in_channels=[32, 48, 64]),
    decode_head=dict(in_channels=[16, 32, 48, 64], channels=24),
)
optim_wrapper = dict(
    optimizer=dict(lr=4e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1.0)))
)
train_cfg = dict(max_iters=700)
log_level = "ERROR"
