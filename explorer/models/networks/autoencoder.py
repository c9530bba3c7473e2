"""A convolutional autoencoder with a Gaussian posterior, as in latent diffusion's first stage."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from explorer.models.networks.layers import zero_parameters

ENCODER_DEPTHS, DECODER_DEPTHS = (1, 1, 2), (1, 2, 2)  # Residual blocks per stage, finest first.
DOWNSAMPLING_FACTOR = 2 ** len(ENCODER_DEPTHS)
INITIAL_LOG_VARIANCE = -6
LOG_VARIANCE_RANGE = (-20, 5)


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions on (N, C, H, W), added to their input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_in = nn.Conv2d(width, width, 3, padding=1)
        self.conv_out = zero_parameters(nn.Conv2d(width, width, 3, padding=1, bias=False))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv_out(F.silu(self.conv_in(x)))


class Autoencoder(nn.Module):
    """Maps images (N, image_channels, H, W) to latents (N, latent_channels, H/8, W/8), and back."""

    def __init__(self, image_channels: int, latent_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        patch_width = 4 * image_channels
        encoder = [nn.PixelUnshuffle(2), nn.Conv2d(patch_width, widths[0], 3, padding=1)]
        # The decoder is listed from its output to its input, and then reversed.
        decoder = [nn.PixelShuffle(2), nn.Conv2d(widths[0], patch_width, 3, padding=1)]
        for index, width in enumerate(widths):
            if index:
                encoder.append(nn.Conv2d(widths[index - 1], width, 2, stride=2))
                decoder.append(nn.ConvTranspose2d(width, widths[index - 1], 2, stride=2))
            encoder += [ResidualBlock(width) for _ in range(ENCODER_DEPTHS[index])]
            decoder += [ResidualBlock(width) for _ in range(DECODER_DEPTHS[index])]
        encoder.append(nn.Conv2d(widths[-1], 2 * latent_channels, 3, padding=1))
        decoder.append(nn.Conv2d(latent_channels, widths[-1], 3, padding=1))
        self.encoder, self.decoder = nn.Sequential(*encoder), nn.Sequential(*reversed(decoder))

    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log variance of the posterior q(z | image)."""
        mean, log_variance = self.encoder(images).float().chunk(2, dim=1)
        return mean, (log_variance + INITIAL_LOG_VARIANCE).clamp(*LOG_VARIANCE_RANGE)

    def decode(self, latents: Tensor) -> Tensor:
        """Return the images of unscaled `latents`, without clipping."""
        return self.decoder(latents).float()
