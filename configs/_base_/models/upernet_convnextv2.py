# Stock mmseg parts only: the SWDF-Net paper's baseline.
# The ConvNeXt-V2 weights are CC BY-NC 4.0, so models trained from them are for non-commercial use.
checkpoint = (
    "https://mmassets.onedl.ai/mmclassification/v0/convnext-v2/"
    "convnext-v2-tiny_fcmae-pre_3rdparty_in1k_20230104-471a86de.pth"
)
norm_cfg = dict(type="SyncBN")
model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="RasterPreprocessor"),
    backbone=dict(
        type="mmpretrain.ConvNeXt",
        arch="tiny",
        use_grn=True,
        layer_scale_init_value=0.0,
        drop_path_rate=0.4,
        out_indices=[0, 1, 2, 3],
        gap_before_final_norm=False,
        init_cfg=dict(type="Pretrained", checkpoint=checkpoint, prefix="backbone."),
    ),
    decode_head=dict(
        type="UPerHead",
        in_channels=[96, 192, 384, 768],
        in_index=[0, 1, 2, 3],
        channels=512,
        num_classes=2,
        norm_cfg=norm_cfg,
        loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=True),
    ),
    auxiliary_head=dict(
        type="FCNHead",
        in_channels=384,
        in_index=2,
        channels=256,
        num_convs=1,
        concat_input=False,
        num_classes=2,
        norm_cfg=norm_cfg,
        loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=True, loss_weight=0.4),
    ),
    train_cfg=dict(),
    test_cfg=dict(mode="whole"),
)
