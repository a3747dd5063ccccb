# Self-training on two CPU cores. With --teacher, it adapts that model in place of this one.
_base_ = ["./selftrain_deepglobe2mine.py"]

model = dict(
    backbone=dict(model_name="resnet18.a1_in1k"),
    decode_head=dict(in_channels=[64, 64, 128, 256, 512], widths=[16, 32, 48, 64, 64]),
    warm_up=0.5,
    momentum=0.98,
)
custom_hooks = [dict(type="AdaptationHook", interval=100, checks=dict())]

colours = dict(type="RandomRadiometry", brightness=0.3, contrast=0.8, saturation=1.0, band_gain=0.1)
geometry = [
    dict(type="RandomCrop", crop_size=(128, 128)),
    dict(type="RandomDihedral"),
]
train_pipeline = [
    dict(type="LoadRaster"),
    dict(type="LoadAnnotations"),
    dict(type="RandomZoom", ratio_range=(0.8, 2.5)),  # the target's roads may be much wider
    *geometry,
    dict(colours, invert=0.5),
    dict(type="PackSegInputs"),
]
target_pipelines = dict(target_pipeline=[dict(type="LoadRaster"), *geometry])
train_dataloader = dict(num_workers=1, dataset=dict(pipeline=train_pipeline))
optim_wrapper = dict(optimizer=dict(lr=1e-3, fused=True))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=30, by_epoch=False),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False),
]
train_cfg = dict(max_iters=600, val_interval=200)
default_hooks = dict(checkpoint=dict(interval=200))
