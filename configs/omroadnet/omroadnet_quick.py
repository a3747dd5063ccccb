# A narrow OMRoadNet for two CPU cores.
_base_ = ["./omroadnet_deepglobe2mine.py"]

model = dict(
    backbone=dict(channels=12, attention=dict(bases=16)),
    decode_head=dict(in_channels=12),
    discriminator=dict(channels=12),
    crop_size=96,
    pool_size=64,
    warm_up=0.7,
    test_cfg=dict(_delete_=True, mode="whole"),
)
custom_hooks = [dict(type="AdaptationHook", interval=100), dict(type="PseudoLabelHook", crops=32)]

geometry = [
    dict(type="RandomCrop", crop_size=(96, 96)),
    dict(type="RandomDihedral"),
]
train_pipeline = [
    dict(type="LoadRaster"),
    dict(type="LoadAnnotations"),
    dict(type="RandomZoom", ratio_range=(0.8, 2.5)),  # the target's roads may be much wider
    *geometry,
    dict(type="RandomWarp"),
    dict(type="RoadDropout"),
    dict(type="RandomNoise"),
    dict(
        type="RandomRadiometry",
        brightness=0.3,
        contrast=0.8,
        saturation=1.0,
        band_gain=0.1,
        invert=0.5,
    ),
    dict(type="PackSegInputs"),
]
target_pipelines = dict(target_pipeline=[dict(type="LoadRaster"), *geometry])
train_dataloader = dict(batch_size=4, num_workers=1, dataset=dict(pipeline=train_pipeline))
optim_wrapper = dict(optimizer=dict(lr=2e-3))
train_cfg = dict(max_iters=1200, val_interval=400)
default_hooks = dict(checkpoint=dict(interval=400))
