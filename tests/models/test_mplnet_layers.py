import pytest
import timm
import torch
import torch.nn.functional as F

from mmseg_mining.models import MambaResNet, TwoStreamResNet
from mmseg_mining.models.layers import GatedCue, LogitPrompt, MambaContext, MambaFusion
from tests.models.test_layers import shaken

pytestmark = pytest.mark.usefixtures("registered")


def test_the_context_block():
    m, x = shaken(MambaContext(6, inner=4)), torch.randn(2, 6, 3, 5)
    inner, gate = torch.einsum("oc,bchw->bohw", m.in_proj.weight, x).split(4, 1)
    scans = m.scan(F.silu(m.conv(inner)).movedim(1, 3)).unbind(3)
    y = m.norm(m.project(torch.cat(scans, 3))) * F.silu(gate.movedim(1, 3))
    torch.testing.assert_close(m(x), x + (m.scale * m.out_proj(y)).movedim(3, 1))


def test_context_reaches_the_far_corner():
    x = torch.randn(1, 4, 9, 9, requires_grad=True)
    MambaContext(4, inner=4)(x)[..., 0, 0].sum().backward()
    assert x.grad[..., -1, -1].abs().min() > 0


def test_the_fusion_module():
    m, (r, d) = shaken(MambaFusion(6, 8, 4, {"type": "BN"})), torch.randn(2, 2, 6, 3, 5)
    aligned = m.align(torch.cat([m.image_context(r), m.aux_context(d)], 1))
    torch.testing.assert_close(m(r, d), (aligned + m.bottleneck(aligned)).clamp(min=0))


def test_the_prompts_and_their_stop_gradients():
    cue, prompt = shaken(GatedCue(3, 4)), shaken(LogitPrompt(3, tau=2))
    r, f, p_s = (
        torch.randn(1, 4, 2, 2),
        torch.randn(1, 3, 2, 2, requires_grad=True),
        torch.randn(1, 3, 2, 2),
    )
    normed = F.layer_norm(cue.project(f).movedim(1, 3), [4], cue.norm.weight, cue.norm.bias)
    torch.testing.assert_close(cue(r, f), normed.movedim(3, 1) / (1 + (-cue.w_g(r)).exp()))
    torch.testing.assert_close(prompt(p_s, f), p_s + p_s / (1 + (-prompt.w_o(f) / 2).exp()))
    (cue(r, f).sum() + prompt(p_s, f).sum()).backward()
    assert f.grad is None


def test_without_context_the_backbone_is_timms_resnet():
    x, outputs = torch.randn(1, 3, 64, 64), []
    for build in (MambaResNet, lambda name: timm.create_model(name, features_only=True)):
        torch.manual_seed(0)
        outputs.append(list(build("resnet18").eval()(x)))
    torch.testing.assert_close(*outputs)


def test_a_cue_feeds_the_next_level():
    backbone, x = MambaResNet("test_resnet", [4] * 5).eval(), torch.randn(1, 3, 64, 64)
    plain, cued = backbone(x), backbone(x, lambda level, r: (level == 1) * torch.ones_like(r))
    assert torch.equal(plain[0], cued[0]) and not torch.equal(plain[2], cued[2])
    torch.testing.assert_close(cued[1], plain[1] + 1)


def test_a_fusion_module_takes_the_level_before():
    m = shaken(MambaFusion(6, 8, 4, {"type": "BN"}, finer_channels=5))
    (r, d), finer = torch.randn(2, 2, 6, 3, 5), torch.randn(2, 5, 5, 10)
    halved = m.down.bn(F.conv2d(finer, m.down.conv.weight, stride=2, padding=1)).relu()
    both = m.align(torch.cat([m.image_context(r), m.aux_context(d)], 1)) + halved
    torch.testing.assert_close(m(r, d, finer), (both + m.bottleneck(both)).clamp(min=0))


@pytest.mark.parametrize("cross_layer", [True, False])
def test_the_first_fusion_reaches_the_last_across_layers(cross_layer):
    teacher = TwoStreamResNet([8] * 5, [4] * 5, model_name="test_resnet", cross_layer=cross_layer)
    teacher.eval()(torch.randn(1, 4, 64, 72))[-1].sum().backward()
    assert (teacher.fusion[0].align.conv.weight.grad is not None) == cross_layer
