# A small teacher for two CPU cores. Its dataset needs a second modality.
_base_ = ["../_base_/models/mplnet_teacher.py", "../_base_/schedules/mplnet_quick.py"]

_base_.train_dataloader.dataset.pipeline[5].update(aux_gain=0.65)
model = dict(
    data_preprocessor=dict(mix=0.5, blend=0.7),
    backbone=dict(
        model_name="resnet18.a1_in1k",
        inner_channels=[8, 16, 32, 64, 64],
        out_channels=[32, 48, 64, 128, 128],
    ),
    decode_head=dict(
        in_channels=[32, 48, 64, 128, 128], widths=[24, 32, 48, 64, 64], init_cfg=None
    ),
    test_cfg=dict(_delete_=True, mode="whole"),
)
train_cfg = dict(max_iters=900)
