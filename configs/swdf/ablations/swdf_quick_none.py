# The side path alone, with all three modules off.
_base_ = ["../swdf_quick.py"]

model = dict(neck=dict(use_wmfe=False, use_dfaf=False), decode_head=dict(use_pmff=False))
