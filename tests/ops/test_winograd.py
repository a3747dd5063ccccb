import pytest
import torch
import torch.nn.functional as F

from mmseg_mining.ops import conv3x3, winograd


@pytest.mark.parametrize("size", [(1, 1), (4, 8), (7, 10), (13, 3)])
def test_values_and_gradients_equal_a_plain_convolutions(size):
    shapes = (2, 5, *size), (3, 5, 3, 3), (3,)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    ours, plain = winograd.winograd_conv(*inputs), F.conv2d(*inputs, padding=1)
    dy = torch.randn_like(plain)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(y, inputs, dy) for y in (ours, plain)))


def test_a_wide_one_takes_it_and_keeps_five_digits(monkeypatch):
    calls, convolve = [], winograd._convolve
    monkeypatch.setattr(winograd, "_convolve", lambda *given: calls.append(1) or convolve(*given))
    x, weight = torch.randn(1, 256, 32, 34), torch.randn(128, 256, 3, 3)
    exact = F.conv2d(x.double(), weight.double(), padding=1)
    assert (conv3x3(x, weight) - exact).abs().max() < 1e-5 * exact.abs().max() and calls
