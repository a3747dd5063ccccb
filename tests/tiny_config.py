_base_ = ["../configs/swdf/swdf_quick.py"]

model = dict(
    backbone=dict(pretrained=False, dims=(8, 16, 16, 16), depths=(1, 1, 1, 1)),
    neck=dict(in_channels=[16, 16, 16], bottleneck=None),
    decode_head=dict(in_channels=[8, 16, 16, 16], channels=16),
    auxiliary_head=dict(type="FCNHead", in_channels=16, in_index=2, channels=8, num_classes=2),
)
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    dataset=dict(
        pipeline=[
            dict(type="LoadRaster"),
            dict(type="LoadAnnotations"),
            dict(type="RandomZoom", ratio_range=(1, 2)),  # or it learns where the mines are
            dict(type="RandomCrop", crop_size=(32, 32)),
            dict(type="RandomDihedral"),
            dict(type="PackSegInputs"),
        ]
    ),
)
val_dataloader = dict(num_workers=0)
test_dataloader = dict(num_workers=0)
optim_wrapper = dict(
    optimizer=dict(lr=3e-2), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.2)))
)
param_scheduler = [dict(type="PolyLR", by_epoch=False)]
train_cfg = dict(max_iters=2, val_interval=250)
default_hooks = dict(logger=dict(interval=1))
