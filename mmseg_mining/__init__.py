"""Map mines from satellite imagery with MMSegmentation.

User actions are in `mmseg_mining.apis`. Importing `mmseg_mining.register` adds this package's
parts to mmseg's registries.
"""

import os
import warnings

__version__ = "0.2.0"

# mmcv says this at import, of an operator that no segmentor here uses.
warnings.filterwarnings("ignore", "Fail to import ``MultiScaleDeformableAttention``")
# OpenMP reads this when torch loads. Its idle threads would spin for long, on a core that the
# thread they wait for needs as soon as any other program runs.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "400")
