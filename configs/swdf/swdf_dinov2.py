# SWDF-Net on DINOv2 small (Apache-2.0): half an hour on two CPU cores, or a few minutes on a GPU.
_base_ = ["./swdf_quick.py"]

model = dict(
    backbone=dict(
        type="TimmPyramid",
        model_name="vit_small_patch14_dinov2.lvd142m",
        patch_size=16,  # so that the patches line up with the pyramid's strides
        img_size=256,
    ),
    neck=dict(in_channels=[384] * 3),
    decode_head=dict(in_channels=[384] * 4),
)
frozen_levels = 2

_base_.train_dataloader.dataset.pipeline[2].ratio_range = (0.75, 1.5)
_base_.train_dataloader.dataset.pipeline[3].crop_size = (224, 224)
train_dataloader = dict(batch_size=4)
# Each block learns at 0.8 times the next one's rate. With three bands, the first six are frozen.
rates = {f"blocks.{block}.": dict(lr_mult=0.05 * 0.8 ** (11 - block)) for block in range(12)}
rates["backbone"] = dict(lr_mult=0.05 * 0.8**12)  # the embeddings
optim_wrapper = dict(optimizer=dict(lr=1e-3), paramwise_cfg=dict(custom_keys=rates))
train_cfg = dict(max_iters=2000)
# The model keeps the mean of the weights over about the last tenth of the run.
custom_hooks = [
    dict(type="EMAHook", ema_type="MomentumAnnealingEMA", gamma=10, update_buffers=True)
]
