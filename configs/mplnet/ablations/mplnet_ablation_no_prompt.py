# No prompt learning: the Mamba student, with no teacher.
_base_ = ["../../_base_/models/mplnet_student.py", "../../_base_/schedules/mplnet_tvrsi.py"]
