"""A small PSPNet as a user of mmseg would write it, on `helpers.mmseg_folder` in ./pictures."""

default_scope = "mmseg"
model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(
        type="SegDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size=(64, 64),
    ),
    backbone=dict(
        type="ResNetV1c",
        depth=18,
        stem_channels=8,
        base_channels=4,
        strides=(1, 2, 1, 1),
        dilations=(1, 1, 2, 4),
    ),
    decode_head=dict(
        type="PSPHead", in_channels=32, channels=16, num_classes=2, norm_cfg=dict(type="SyncBN")
    ),
    test_cfg=dict(mode="whole"),
)
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="LoadAnnotations"),
    dict(type="PackSegInputs"),
]
train_dataloader = dict(
    batch_size=4,
    sampler=dict(type="InfiniteSampler"),
    dataset=dict(
        type="BaseSegDataset",
        data_root="pictures",
        img_suffix=".png",
        metainfo=dict(classes=("forest", "pit"), palette=[[0, 90, 0], [255, 0, 0]]),
        data_prefix=dict(img_path="img_dir/train", seg_map_path="ann_dir/train"),
        pipeline=test_pipeline,
    ),
)
test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        train_dataloader["dataset"],
        data_prefix=dict(img_path="img_dir/val", seg_map_path="ann_dir/val"),
    ),
)
test_evaluator = dict(type="IoUMetric")
test_cfg = dict(type="TestLoop")
train_cfg = dict(type="IterBasedTrainLoop", max_iters=40)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=2e-2))
default_hooks = dict(checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=40))
log_processor = dict(by_epoch=False)
randomness = dict(seed=0)
