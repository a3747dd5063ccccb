# Stock mmseg parts only, with the backbone, head width and recipe of swdf_quick.
_base_ = ["../_base_/schedules/mines_quick.py"]

model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="RasterPreprocessor"),
    backbone=dict(type="TIMMBackbone", model_name="convnext_atto.d2_in1k", pretrained=True),
    decode_head=dict(
        type="UPerHead",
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
