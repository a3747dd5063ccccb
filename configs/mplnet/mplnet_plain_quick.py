# The student of mplnet_quick with no teacher, to measure what distillation adds.
_base_ = ["../_base_/models/mplnet_student.py", "../_base_/schedules/mplnet_quick.py"]

model = dict(
    # On a labelled crop a teacher only repeats the labels. It has more to say on a blend of two.
    data_preprocessor=dict(mix=0.5, blend=0.7),
    backbone=dict(
        model_name="resnet18.a1_in1k", inner_channels=[8, 16, 32, 64, 64], states=[16] * 5
    ),
    decode_head=dict(
        in_channels=[64, 64, 128, 256, 512], widths=[24, 32, 48, 64, 64], init_cfg=None
    ),
    test_cfg=dict(_delete_=True, mode="whole"),
)
