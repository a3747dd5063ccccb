_base_ = ["../omroadnet_deepglobe2mine.py"]

optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(discriminators=dict(lr_mult=1.0))))
