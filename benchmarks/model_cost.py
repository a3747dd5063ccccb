"""Parameters, FLOPs and speed of some configs' networks, with random weights.

All are channels last, and share the same threads. Ratios are to the first config's speed. With
--as-predict, all but the first run as `predict` runs them.

    python benchmarks/model_cost.py CONFIG... [--size 256] [--batch 1] [--train] [--device cuda]
"""

import argparse
from functools import partial

import torch
from mmengine import ConfigDict, init_default_scope
from mmengine.model import revert_sync_batchnorm
from mmseg.registry import MODELS
from timing import take_turns
from torch import Tensor, nn

from mmseg_mining.apis import load_config
from mmseg_mining.evaluation.cost import count_flops, count_parameters
from mmseg_mining.inference.backends import TorchBackend
from mmseg_mining.models.loading import inference_config
from mmseg_mining.runtime import keeping_freed_memory

LAYOUT = torch.channels_last


def training_step(model: nn.Module, inputs: Tensor, optimizer: torch.optim.Optimizer) -> None:
    logits = model(inputs)
    nn.functional.cross_entropy(logits, logits.detach().argmin(1)).backward()
    optimizer.step()
    optimizer.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--train", action="store_true", help="time a step of AdamW")
    parser.add_argument("--as-predict", choices=["float32", "half"], help="in this precision")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seconds", type=float, default=20)
    args = parser.parse_args()
    init_default_scope("mmseg")
    cases, sizes = {}, {}
    for name in args.configs:
        model = MODELS.build(ConfigDict(inference_config(load_config(name).model)))
        bands = 3 + getattr(model.backbone, "aux_channels", 0)
        model = revert_sync_batchnorm(model).eval().to(args.device, memory_format=LAYOUT)
        inputs = torch.randn(args.batch, bands, args.size, args.size)
        inputs = inputs.to(args.device, memory_format=LAYOUT)
        sizes[name] = count_parameters(model) / 1e6, count_flops(model, inputs[:1]) / 1e9
        cases[name] = partial(torch.no_grad()(model), inputs)
        if args.as_predict and len(cases) > 1:
            backend = TorchBackend(model, args.device, is_own=True)
            windows = inputs.contiguous().cpu().numpy()
            cases[name] = partial(backend, windows, args.as_predict == "half")
        if args.train:
            optimizer = torch.optim.AdamW(model.parameters(), 5e-5)
            cases[name] = partial(training_step, model.train(), inputs, optimizer)
    with keeping_freed_memory():
        seconds = take_turns(cases, args.seconds)
    for name, (parameters, flops) in sizes.items():
        ratio = seconds[args.configs[0]] / seconds[name]
        print(
            f"{name}: {parameters:.1f} M parameters, {flops:.1f} GFLOP a tile, "
            f"{1000 * seconds[name]:.1f} ms a batch, {ratio:.2f}x as fast"
        )


if __name__ == "__main__":
    main()
