# The SWDF-Net paper's optimiser, rate and steps. Warm-up, decay and weight decay are those of
# mmseg's ConvNeXt UPerNet recipe.
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="AdamW", lr=5e-5, betas=(0.9, 0.999), weight_decay=0.05),
    paramwise_cfg=dict(flat_decay_mult=0.0),
)
# With no `end`, the decay follows `train_cfg.max_iters`.
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, end=1500, by_epoch=False),
    dict(type="PolyLR", power=1.0, eta_min=0.0, by_epoch=False),
]
train_cfg = dict(type="IterBasedTrainLoop", max_iters=56000, val_interval=4000)
val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
default_hooks = dict(
    logger=dict(type="LoggerHook", interval=50, log_metric_by_epoch=False),
    checkpoint=dict(type="CheckpointHook", by_epoch=False, interval=4000, max_keep_ckpts=3),
    visualization=dict(type="OverlayHook"),
)
