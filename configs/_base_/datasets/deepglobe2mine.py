# DeepGlobe as the source, after `mmseg-mining convert deepglobe SOURCE --out data/deepglobe`.
# The target is any dataset folder, with or without labels: give it with --target.
_base_ = ["./folder.py"]

data_root = "data/deepglobe"
target = None
train_dataloader = dict(dataset=dict(type="DeepGlobeRoadDataset", data_root=data_root))
val_dataloader = dict(dataset=dict(data_root=data_root))
test_dataloader = dict(dataset=dict(data_root=data_root))
val_evaluator = [dict(type="ConfusionMetric"), dict(type="RoadMetric")]
test_evaluator = val_evaluator
find_unused_parameters = True  # some parts rest until adaptation begins
