# Plain CycleGAN (Zhu et al. 2017), with its own loss weights and nine residual blocks.
_base_ = ["./ablations/omroadnet_ablation_no_uda.py"]

model = dict(
    backbone=dict(attention=None, blocks=9),
    discriminator=dict(multi_scale=False),
    cycle_weight=10,
    identity_weight=5,
    pool_size=0,
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(discriminators=dict(lr_mult=1.0))))
