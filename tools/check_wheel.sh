#!/usr/bin/env bash
# Install the package as a user would, away from the checkout, and run it there.
# It takes a wheel that it builds; or any requirement given, such as git+file:///path/to/checkout.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
away=$(mktemp -d)
trap 'rm -rf "$away"' EXIT
cd "$away"

"${PYTHON:-python3}" -m venv venv
export PATH="$away/venv/bin:$PATH"
unset PYTHONPATH
if [ $# = 0 ]; then
    pip wheel --quiet --no-deps "$checkout"
    set -- ./*.whl
fi
pip install --quiet "$1"
pip uninstall --quiet -y opencv-python opencv-python-headless
pip install --quiet --no-deps opencv-python-headless

test -f venv/lib/python*/site-packages/mmseg_mining/py.typed
mmseg-mining doctor
mmseg-mining demo
test -s demo/maps/synthetic_scene/report.html
mmseg-mining train swdf_quick --data demo/dataset \
    --cfg-options train_cfg.max_iters=5 model.backbone.pretrained=False log_level=ERROR
test -s work_dirs/swdf_quick/model.safetensors
