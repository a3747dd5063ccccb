# Small crops and a short, steep schedule, for two CPU cores.
_base_ = ["../datasets/folder.py", "./adamw_56k.py", "../default_runtime.py"]

train_pipeline = [
    dict(type="LoadRaster"),
    dict(type="LoadAnnotations"),
    dict(type="RandomZoom", ratio_range=(0.5, 1.5)),
    dict(type="RandomCrop", crop_size=(128, 128)),
    dict(type="RandomDihedral"),
    dict(type="RandomRadiometry"),
    dict(type="PackSegInputs"),
]
train_dataloader = dict(batch_size=8, num_workers=1, dataset=dict(pipeline=train_pipeline))

optim_wrapper = dict(
    optimizer=dict(lr=1e-3, fused=True),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.2))),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=30, by_epoch=False),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False),
]
train_cfg = dict(max_iters=1000, val_interval=250)
default_hooks = dict(checkpoint=dict(interval=250))
# On a GPU, trying out cuDNN's algorithms would take longer than they save.
env_cfg = dict(cudnn_benchmark=False)
