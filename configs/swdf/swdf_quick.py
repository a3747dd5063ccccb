# A small SWDF-Net that trains on two CPU cores in under ten minutes.
_base_ = [
    "../_base_/datasets/folder.py",
    "../_base_/schedules/adamw_56k.py",
    "../_base_/default_runtime.py",
]

model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="RasterPreprocessor"),
    backbone=dict(type="TIMMBackbone", model_name="convnext_atto.d2_in1k", pretrained=True),
    neck=dict(type="SWDFNeck", in_channels=[80, 160, 320], append=True, wmfe_cfg=dict(expand=1)),
    decode_head=dict(
        type="SWDFHead",
        in_channels=[40, 80, 160, 320],
        in_index=[0, 1, 2, 3],
        channels=48,
        num_classes=2,
        norm_cfg=dict(type="SyncBN"),
        loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=True),
        # From mmseg's near-zero classifier, every feature learns to vote for the commonest class,
        # and a short run never predicts a rare one. PyTorch's initial values have both signs.
        init_cfg=None,
    ),
    train_cfg=dict(),
    test_cfg=dict(mode="whole"),
)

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
