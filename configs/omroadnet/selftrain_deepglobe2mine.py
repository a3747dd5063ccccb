# Self-training, the yardstick for OMRoadNet. With --teacher, it adapts that model in place of this.
_base_ = [
    "../_base_/datasets/deepglobe2mine.py",
    "../_base_/schedules/adamw_56k.py",
    "../_base_/default_runtime.py",
]

teacher = None
model = dict(
    type="SelfTrainer",
    data_preprocessor=dict(type="RasterPreprocessor"),
    backbone=dict(type="MambaResNet", model_name="resnet50.a1_in1k", pretrained=True),
    decode_head=dict(
        type="MPLNetHead",
        in_channels=[64, 256, 512, 1024, 2048],
        in_index=[0, 1, 2, 3, 4],
        widths=[32, 64, 128, 256, 256],
        num_classes=2,
        norm_cfg=dict(type="SyncBN"),
        init_cfg=None,
    ),
    warm_up=0.25,
    foreground_weight=3,
    momentum=0.999,
    test_cfg=dict(mode="whole"),
)
custom_hooks = [dict(type="AdaptationHook", checks=dict())]

colours = dict(type="RandomRadiometry", contrast=0.8, saturation=1.0, invert=0.5)
geometry = [
    dict(type="RandomCrop", crop_size=(512, 512)),
    dict(type="RandomDihedral"),
]
train_pipeline = [
    dict(type="LoadRaster"),
    dict(type="LoadAnnotations"),
    dict(type="RandomZoom", ratio_range=(0.8, 2.5)),  # the target's roads may be much wider
    *geometry,
    colours,
    dict(type="PackSegInputs"),
]
target_pipelines = dict(
    target_pipeline=[dict(type="LoadRaster"), *geometry],
    strong_pipeline=[colours, dict(type="RandomNoise")],
)
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
optim_wrapper = dict(optimizer=dict(lr=2e-4))
train_cfg = dict(max_iters=40000)
