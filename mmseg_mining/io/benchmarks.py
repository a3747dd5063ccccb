"""The classes of the public benchmarks, in the order of their indices, and their colours."""

FJMINE_CLASSES = ["background", "mining"]
DEEPGLOBE_CLASSES = ["background", "road"]

# The order is inferred from the paper's figures. The colours are PASCAL VOC's first six.
TVRSI_COLOURS = {
    "background": [0, 0, 0],
    "farmland": [128, 0, 0],
    "building": [0, 128, 0],
    "drainage": [128, 128, 0],
    "road": [0, 0, 128],
    "vegetation": [128, 0, 128],
}
ISPRS_COLOURS = {
    "impervious_surface": [255, 255, 255],
    "building": [0, 0, 255],
    "low_vegetation": [0, 255, 255],
    "tree": [0, 255, 0],
    "car": [255, 255, 0],
    "clutter": [255, 0, 0],
}
CLASSES_BY_DATASET = {
    "DeepGlobeRoadDataset": DEEPGLOBE_CLASSES,
    "FJMineDataset": FJMINE_CLASSES,
    "TVRSIDataset": list(TVRSI_COLOURS),
    "ISPRSTilesDataset": list(ISPRS_COLOURS),
}
