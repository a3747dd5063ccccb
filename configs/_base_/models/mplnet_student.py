# The student on its own. mplnet_distilled.py gives it a teacher.
model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(type="RasterPreprocessor"),
    backbone=dict(
        type="MambaResNet",
        model_name="resnet50.a1_in1k",
        pretrained=True,
        inner_channels=[16, 16, 32, 64, 128],
        states=[4, 4, 8, 16, 16],  # the fine levels' long scans would dominate the latency
    ),
    decode_head=dict(
        type="MPLNetHead",
        in_channels=[64, 256, 512, 1024, 2048],
        in_index=[0, 1, 2, 3, 4],
        widths=[32, 64, 128, 256, 256],
        num_classes=6,
        norm_cfg=dict(type="SyncBN"),
        loss_decode=dict(type="CrossEntropyLoss", avg_non_ignore=True),
    ),
    train_cfg=dict(),
    test_cfg=dict(mode="slide", crop_size=(256, 256), stride=(192, 192)),
)
