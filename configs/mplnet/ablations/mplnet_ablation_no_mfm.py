# No MFM: the student of mplnet_ablation_no_mfm_teacher.
_base_ = ["../mplnet_tvrsi.py"]
