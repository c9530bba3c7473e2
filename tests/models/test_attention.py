"""The captured attention weights equal those that each network uses."""

import torch
from diffusers import UNet2DConditionModel
from diffusers.models.attention_processor import Attention, AttnProcessor

from explorer.models.attention import capture_attention, has_cross_attention
from explorer.models.networks.latent import LatentArchitecture, LatentDenoiser

QUERY = (0.3, 0.8)


def has_hooks(network):
    return any(m._forward_hooks or m._forward_pre_hooks for m in network.modules())


@torch.no_grad()
def test_the_native_weights_are_the_means_over_the_heads():
    torch.manual_seed(0)
    words = (("part", ("hat", "scarf")),)
    architecture = LatentArchitecture(words, size=32, autoencoder_widths=(4, 4, 4), widths=(64, 64))
    network = LatentDenoiser(architecture)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    inputs = (torch.randn(1, 4, 4, 4), torch.ones(1, 1, 1, 1), torch.tensor([[0.0, 1.0]]))
    expected = []
    expected_output = network(*inputs, expected)
    with capture_attention(network, QUERY) as layers:
        assert torch.equal(network(*inputs), expected_output)

    assert [layer.self_attention.shape[0] for layer in layers] == [4, 2, 2, 2, 4]
    first, weights = layers[0], expected[0]
    torch.testing.assert_close(
        first.cross_attention[:, 1, 3], weights.cross_attention[0, :, 7].mean(0)
    )
    torch.testing.assert_close(
        first.self_attention.flatten(), weights.self_attention[0, :, 7].mean(0)
    )
    assert not first.cross_attention[1].any()
    assert has_cross_attention(network)
    assert not has_hooks(network)


@torch.no_grad()
def test_the_diffusers_weights_equal_those_of_its_unfused_processor(monkeypatch):
    torch.manual_seed(0)
    unet = UNet2DConditionModel(
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        cross_attention_dim=6,
        attention_head_dim=2,
        norm_num_groups=4,
    )
    inputs = (torch.randn(1, 4, 4, 6), 500, torch.randn(1, 5, 6))
    with capture_attention(unet, QUERY) as layers:
        output = unet(*inputs).sample
    assert not has_hooks(unet)

    expected, get_scores = [], Attention.get_attention_scores

    def record_scores(*arguments):
        expected.append(get_scores(*arguments))
        return expected[-1]

    monkeypatch.setattr(Attention, "get_attention_scores", record_scores)
    unet.set_attn_processor(AttnProcessor())
    torch.testing.assert_close(unet(*inputs).sample, output)

    assert [layer.self_attention.shape for layer in layers] == [(4, 6), (2, 3), (4, 6), (4, 6)]
    for layer, self_weights, cross in zip(layers, expected[::2], expected[1::2], strict=True):
        query_index = 10 if layer.self_attention.shape == (4, 6) else 2
        torch.testing.assert_close(layer.cross_attention.flatten(1).T, cross.mean(0))
        torch.testing.assert_close(
            layer.self_attention.flatten(), self_weights.mean(0)[query_index]
        )
    assert has_cross_attention(unet)
    assert not has_cross_attention(unet.down_blocks[1])
