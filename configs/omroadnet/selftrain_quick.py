# Self-training on two CPU cores. With --teacher, it adapts that model in place of this one.
_base_ = ["./selftrain_deepglobe2mine.py"]

model = dict(
    backbone=dict(model_name="resnet18.a1_in1k"),
    decode_head=dict(in_channels=[64, 64, 128, 256, 512], widths=[16, 32, 48, 64, 64]),
    warm_up=0.3,
    momentum=0.98,
)
custom_hooks = [dict(type="AdaptationHook", interval=100, checks=dict())]

_base_.train_dataloader.dataset.pipeline[3].crop_size = (128, 128)
_base_.target_pipelines.target_pipeline[1].crop_size = (128, 128)
train_dataloader = dict(num_workers=1)
optim_wrapper = dict(optimizer=dict(lr=5e-4, fused=True))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=30, by_epoch=False),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False),
]
train_cfg = dict(max_iters=1500, val_interval=500)
default_hooks = dict(checkpoint=dict(interval=500))
