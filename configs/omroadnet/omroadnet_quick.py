# A narrow OMRoadNet for two CPU cores.
_base_ = ["./omroadnet_deepglobe2mine.py"]

model = dict(
    backbone=dict(channels=16, attention=dict(bases=16)),
    decode_head=dict(in_channels=16),
    discriminator=dict(channels=12),
    crop_size=96,
    pool_size=64,
    warm_up=0.8333,
    # So small a generator would otherwise find no roads, or lose them to the adversarial losses.
    foreground_weight=6,
    source_weight=5,
    test_cfg=dict(_delete_=True, mode="whole"),
)
custom_hooks = [dict(type="AdaptationHook", interval=100), dict(type="PseudoLabelHook", crops=32)]

train_pipeline = [
    dict(type="LoadRaster"),
    dict(type="LoadAnnotations"),
    dict(type="RandomZoom", ratio_range=(0.7, 1.6)),
    dict(type="RandomCrop", crop_size=(96, 96), cat_max_ratio=0.96),
    dict(type="RandomDihedral"),
    dict(type="RandomWarp"),
    dict(type="RoadDropout"),
    dict(type="RandomNoise"),
    dict(type="RandomRadiometry", contrast=0.8, saturation=1.0, invert=0.5),
    dict(type="PackSegInputs"),
]
_base_.target_pipelines.target_pipeline[1].crop_size = (96, 96)
train_dataloader = dict(batch_size=4, num_workers=1, dataset=dict(pipeline=train_pipeline))
optim_wrapper = dict(optimizer=dict(lr=2e-3, betas=(0.9, 0.99)))
train_cfg = dict(max_iters=2400, val_interval=400)
default_hooks = dict(checkpoint=dict(interval=400))
