# TV-RSI, after `mmseg-mining convert tvrsi SOURCE --out data/tvrsi`.
_base_ = ["./folder.py"]

data_root = "data/tvrsi"
train_dataloader = dict(dataset=dict(type="TVRSIDataset", data_root=data_root))
val_dataloader = dict(dataset=dict(type="TVRSIDataset", data_root=data_root))
test_dataloader = dict(dataset=dict(type="TVRSIDataset", data_root=data_root))

# The paper's means leave the background out.
val_evaluator = [
    dict(
        type="ConfusionMetric",
        prefix="five",
        mean_classes=["farmland", "building", "drainage", "road", "vegetation"],
    ),
    dict(type="ConfusionMetric", prefix="six"),
]
test_evaluator = val_evaluator
