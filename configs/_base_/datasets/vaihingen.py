# ISPRS Vaihingen, after `mmseg-mining convert vaihingen SOURCE --out data/vaihingen`.
_base_ = ["./folder.py"]

data_root = "data/vaihingen"
train_dataloader = dict(dataset=dict(type="ISPRSTilesDataset", data_root=data_root))
val_dataloader = dict(dataset=dict(type="ISPRSTilesDataset", data_root=data_root))
test_dataloader = dict(dataset=dict(type="ISPRSTilesDataset", data_root=data_root))

# Every whole tile is scored once, under each protocol. `eroded_five` is GeoSeg's, which SWDF-Net
# follows; its OA is over all six classes.
without_clutter = ["impervious_surface", "building", "low_vegetation", "tree", "car"]
val_evaluator = [
    dict(type="ConfusionMetric", prefix="eroded_five", eroded=True, mean_classes=without_clutter),
    dict(type="ConfusionMetric", prefix="eroded_six", eroded=True),
    dict(type="ConfusionMetric", prefix="full_five", mean_classes=without_clutter),
    dict(type="ConfusionMetric", prefix="full_six"),
    dict(type="BoundaryF1Metric", prefix="full_five", mean_classes=without_clutter),
]
test_evaluator = val_evaluator
