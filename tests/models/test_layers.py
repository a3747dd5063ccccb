"""Each module against its equations, written out another way."""

import pytest
import torch
import torch.nn.functional as F
from mmengine.model import initialize
from torch import nn

from mmseg_mining.models.layers import DFAF, PMFF, SS2D, WMFE
from mmseg_mining.models.layers.norm import allow_batch_of_one
from tests.ops.test_scan import recurrence

pytestmark = pytest.mark.usefixtures("registered")


def shaken(module):
    """Move every parameter off its initial value, which may hide a term."""
    for parameter in module.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return module.eval()


def test_ss2d_scans_four_unfolded_copies_of_the_map():
    block, x = shaken(SS2D(4, states=3)), torch.randn(2, 3, 5, 4)
    inner, gate = F.linear(x, block.in_proj.weight).split(8, -1)
    inner, scan = F.silu(block.conv(inner.permute(0, 3, 1, 2))), block.scan
    total = 0
    for k, (by_column, backwards) in enumerate([(0, 0), (1, 0), (0, 1), (1, 1)]):
        turned = inner.mT if by_column else inner
        u = turned.flatten(2).flip(2) if backwards else turned.flatten(2)
        dt, B, C = (scan.x_proj.view(4, 7, 8)[k] @ u).split([1, 3, 3], 1)
        A, D, bias = -scan.A_log.view(4, 8, 3)[k].exp(), scan.D.view(4, 8), scan.dt_bias.view(4, 8)
        y = recurrence(u, scan.dt_proj[k] @ dt, A, B, C, D[k], None, bias[k], True)
        y = (y.flip(2) if backwards else y).view(turned.shape)
        total = total + (y.mT if by_column else y)
    expected = block.out_proj(block.norm(total.permute(0, 2, 3, 1)) * F.silu(gate))
    torch.testing.assert_close(block(x), expected)


def test_mambas_initial_values_survive_a_blanket_rule():
    block = SS2D(32)
    initialize(block, {"type": "Constant", "layer": ["Linear", "Conv2d"], "val": 7.0, "bias": 7.0})
    steps = F.softplus(block.scan.dt_bias)
    assert 1e-3 <= steps.min() < 2e-3 and 0.05 < steps.max() <= 0.1
    torch.testing.assert_close(block.scan.A_log.exp()[-16:], torch.arange(1.0, 17))
    assert (block.scan.D == 1).all()


def test_wmfe_follows_equations_1_to_8():
    m, x = shaken(WMFE(4)), torch.randn(2, 4, 6, 8)
    f = F.gelu(m.phi[0](x))
    haar = torch.tensor([[1, 1, 1, 1], [1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]]) / 2
    ll, *bands = torch.einsum("kp,bcphw->kbchw", haar, F.pixel_unshuffle(f, 2).view(2, 4, 4, 3, 4))

    z = m.token_norm(m.merge_low(torch.cat([ll, F.avg_pool2d(f, 2)], 1)).movedim(1, 3))
    s, ffn = (z + m.ss2d(z)).movedim(3, 1), m.conv_ffn
    low = s + ffn.narrow(F.gelu(ffn.depthwise(ffn.widen(s))))

    scores = m.hfsfm.mlp(sum(bands).mean((2, 3))).view(2, 3, 4, 1, 1).exp()
    h_f = sum(scores[:, i] / scores.sum(1) * band for i, band in enumerate(bands))
    pooled = [
        F.layer_norm(y.movedim(1, 3), [4], norm.weight, norm.bias).mean((1, 2))
        for y, norm in ((h_f, m.high_norm), (low, m.low_norm))
    ]
    gated, ffn = h_f * m.se(torch.cat(pooled, 1)).sigmoid().view(2, 4, 1, 1), m.gconv_ffn
    first, second = ffn.depthwise(ffn.widen(gated)).split(8, 1)
    high = h_f + ffn.narrow(F.gelu(first) * second)

    pixels = torch.einsum("kp,kbchw->bcphw", haar, torch.stack([low, *m.psi_h(high).split(4, 1)]))
    torch.testing.assert_close(m(x), F.pixel_shuffle(pixels.flatten(1, 2), 2), rtol=1e-4, atol=1e-4)


def test_dfaf_follows_equations_9_to_12():
    m, (x_s, x_f) = shaken(DFAF(4)), torch.randn(2, 2, 4, 3, 5)
    z_s, z_f = (F.avg_pool2d(x, (3, 5)) + F.max_pool2d(x, (3, 5)) for x in (x_s, x_f))
    gamma_s, beta_s = m.mlp_s(z_f.flatten(1)).view(2, 8, 1, 1).split(4, 1)
    gamma_f, beta_f = m.mlp_f(z_s.flatten(1)).view(2, 8, 1, 1).split(4, 1)
    expected = x_s + x_f + m.alpha * (gamma_s * x_s + beta_s + gamma_f * x_f + beta_f)
    torch.testing.assert_close(m(x_s, x_f), expected)


def test_dfaf_starts_as_a_sum_and_can_leave_it():
    m, (x_s, x_f) = DFAF(4), torch.randn(2, 2, 4, 3, 5)
    torch.testing.assert_close(m(x_s, x_f), x_s + x_f)
    m(x_s, x_f).square().sum().backward()
    assert m.mlp_s[-1].weight.grad.any() and m.mlp_f[-1].weight.grad.any()


def test_pmff_follows_equations_14_to_17():
    m = shaken(PMFF(4, 3, {"type": "BN"}, temperature=2))
    f_uper, *scales = torch.randn(4, 2, 4, 5, 6)
    r = m.prompt(f_uper)
    e = (m.spw_gate(r) / 2).exp()
    f_fuse = sum(e[:, [i]] * scale for i, scale in enumerate(scales)) / e.sum(1, keepdim=True)
    torch.testing.assert_close(m(f_uper, scales), torch.cat([f_fuse, f_uper + r], 1))


def test_batch_norm_pauses_for_a_single_value_only():
    norm, x = nn.BatchNorm2d(2), torch.randn(4, 2, 1, 1)
    allow_batch_of_one(norm)
    torch.testing.assert_close(norm(x[:1]), x[:1], rtol=1e-4, atol=1e-4)
    assert norm.training and norm.num_batches_tracked == 0
    torch.testing.assert_close(norm(x), nn.BatchNorm2d(2)(x))
