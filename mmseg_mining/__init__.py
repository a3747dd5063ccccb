"""Map mines from satellite imagery with MMSegmentation.

User actions are in `mmseg_mining.apis`. Importing `mmseg_mining.register` adds this package's
parts to mmseg's registries.
"""

__version__ = "0.2.0"
