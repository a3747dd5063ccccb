# Stage one.
_base_ = ["../_base_/models/mplnet_teacher.py", "../_base_/schedules/mplnet_tvrsi.py"]

# TV-RSI has no depth, so both streams see the image.
model = dict(backbone=dict(aux_channels=0))
