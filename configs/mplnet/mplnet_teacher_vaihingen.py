# Stage one.
_base_ = ["../_base_/models/mplnet_teacher.py", "../_base_/schedules/mplnet_vaihingen.py"]
