_base_ = ["../swdf_quick.py"]

model = dict(neck=dict(use_wmfe=False, use_dfaf=True), decode_head=dict(use_pmff=False))
