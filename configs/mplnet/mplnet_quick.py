# A small student for two CPU cores: give it the model file of mplnet_teacher_quick with --teacher.
_base_ = ["./mplnet_plain_quick.py"]

teacher = None
unlabelled = None
model = dict(
    type="MPLNetDistiller",
    data_preprocessor=dict(keep_all_bands=True),
    teacher_channels=[32, 48, 64, 128, 128],
    cue_rate=0.0,  # at this size, feature cues cost time and gain nothing
    distillation_weight=4.0,
)
custom_hooks = [dict(type="TeacherHook")]
