# With mmseg's stage-wise rates for ConvNeXt.
_base_ = ["./adamw_56k.py"]

optim_wrapper = dict(
    constructor="LearningRateDecayOptimizerConstructor",
    paramwise_cfg=dict(_delete_=True, decay_rate=0.9, decay_type="stage_wise", num_layers=6),
)
