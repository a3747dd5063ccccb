# The demo's model: small enough to learn a synthetic scene in a minute, with no download.
_base_ = ["./swdf_quick.py"]

model = dict(
    # From a random start, batch norm learns far sooner than ConvNeXt's layer norm.
    backbone=dict(_delete_=True, type="ResNet", depth=18, stem_channels=16, base_channels=8),
    neck=dict(in_channels=[16, 32, 64], bottleneck=None),
    decode_head=dict(in_channels=[8, 16, 32, 64], channels=16),
)
_base_.train_dataloader.dataset.pipeline[5].band_offset = 0.6
optim_wrapper = dict(
    optimizer=dict(lr=8e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1.0)))
)
train_cfg = dict(max_iters=400)
log_level = "ERROR"
