# The quick schedule for mines, chosen by cross-validation: see docs/results.md.
_base_ = ["./quick.py"]

# Trained, a backbone's first stages can lose what they knew. Frozen, they also cost less.
frozen_levels = 2

train_pipeline = [
    dict(type="LoadRaster"),
    dict(type="LoadAnnotations"),
    dict(type="RandomZoom", ratio_range=(0.75, 1.5)),
    dict(type="RandomCrop", crop_size=(224, 224)),
    dict(type="RandomDihedral"),
    dict(type="RandomRadiometry", band_offset=1.0),
    dict(type="PackSegInputs"),
]
train_dataloader = dict(batch_size=3, dataset=dict(pipeline=train_pipeline))
optim_wrapper = dict(
    optimizer=dict(lr=2e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.1)))
)
train_cfg = dict(val_interval=500)
