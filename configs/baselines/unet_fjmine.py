# mmseg's U-Net, from a random start.
_base_ = [
    "../_base_/datasets/fjmine.py",
    "../_base_/schedules/adamw_56k.py",
    "../_base_/default_runtime.py",
]

norm_cfg = dict(type="SyncBN")
model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="RasterPreprocessor"),
    backbone=dict(type="UNet", norm_cfg=norm_cfg),
    decode_head=dict(
        type="FCNHead",
        in_channels=64,
        in_index=4,
        channels=64,
        num_convs=1,
        concat_input=False,
        num_classes=2,
        norm_cfg=norm_cfg,
        loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=True),
    ),
    train_cfg=dict(),
    test_cfg=dict(mode="whole"),
)
# The paper's rate is one for fine-tuning.
optim_wrapper = dict(optimizer=dict(lr=5e-4))
