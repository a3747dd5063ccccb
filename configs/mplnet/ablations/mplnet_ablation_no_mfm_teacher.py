# No MFM: a teacher that adds its two streams. Distil it with mplnet_ablation_no_mfm.
_base_ = ["../mplnet_teacher_tvrsi.py"]

model = dict(backbone=dict(use_mfm=False))
