# Stage two: give it the model file of mplnet_teacher_vaihingen with --teacher.
_base_ = ["../_base_/models/mplnet_distilled.py", "../_base_/schedules/mplnet_vaihingen.py"]
