"""A diffusers StableDiffusionPipeline as a Model. Only this module imports transformers."""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers
from diffusers.pipelines.stable_diffusion import safety_checker
from torch import Tensor, nn

from explorer.core.model import DefaultSampler
from explorer.core.schedule import Schedule
from explorer.errors import InputError, describe_type
from explorer.models.autoencoding import create_latent_space
from explorer.models.conditional import ConditionalModel
from explorer.models.conditioning import Conditioning
from explorer.models.image_model import GPU_PIXELS_PER_CALL, create_example_batch
from explorer.models.inference.devices import CPU
from explorer.models.loaders.pipeline import PipelineModel, read_component, read_schedule
from explorer.models.loaders.pipeline_config import PipelineConfig

MAX_PROMPT_CHARACTERS = 10_000  # Longer text is refused without tokenizing it.
CACHED_PROMPT_COUNT = 32
_diffusers: Any = diffusers
_transformers: Any = transformers


class _ConditionalUNet(_diffusers.UNet2DConditionModel):  # type: ignore[misc]
    dtype = torch.float32  # The inherited property iterates over every layer, at every call.

    def forward(self, x_t: Tensor, timestep: Tensor, text_embedding: Tensor) -> Tensor:
        output: Tensor = super().forward(x_t, timestep, text_embedding).sample
        return output


class TextConditioning(Conditioning):
    """CLIP's last hidden state for the padded prompt, (tokens, width). It runs on the CPU."""

    accepts_text = True

    def __init__(self, tokenizer: Any, text_encoder: Any) -> None:
        self.tokenizer, self.text_encoder = tokenizer, text_encoder
        self.max_token_count = min(
            tokenizer.model_max_length, text_encoder.config.max_position_embeddings
        )
        self._embed_cached = lru_cache(CACHED_PROMPT_COUNT)(self._embed_text)

    def encode_prompt(self, prompt: Any) -> Tensor:
        """Return the embedding of a string, or of several strings joined with commas."""
        is_sequence = isinstance(prompt, Iterable) and not isinstance(prompt, str)
        parts = list(prompt) if is_sequence else [prompt]
        for part in parts:
            if not isinstance(part, str):
                raise InputError("prompt_not_text", given=describe_type(part))
        return self._embed_cached(", ".join(parts))

    def tokenize(self, text: str) -> list[str]:
        tokens = self.tokenizer.convert_ids_to_tokens(self._encode_token_ids(text))
        return [
            self.tokenizer.convert_tokens_to_string([token.removesuffix("</w>")])
            for token in tokens
        ]

    def _encode_token_ids(self, text: str) -> list[int]:
        """Return the unpadded ids. Raises InputError rather than truncating `text`."""
        if len(text) > MAX_PROMPT_CHARACTERS:
            raise InputError("prompt_too_long", limit=self.max_token_count)
        if text.encode(errors="replace").decode() != text:  # It has an unpaired surrogate.
            raise InputError("prompt_not_text", given=ascii(text[:40]))
        ids: list[int] = self.tokenizer(text, verbose=False).input_ids
        if len(ids) > self.max_token_count:
            raise InputError("prompt_too_long", limit=self.max_token_count)
        return ids

    def _embed_text(self, text: str) -> Tensor:
        ids = {"input_ids": [self._encode_token_ids(text)]}
        padded = self.tokenizer.pad(
            ids, padding="max_length", max_length=self.max_token_count, return_tensors="pt"
        )
        uses_mask = getattr(self.text_encoder.config, "use_attention_mask", False)
        mask = padded["attention_mask"] if uses_mask else None
        embedding: Tensor = self.text_encoder(padded["input_ids"], attention_mask=mask)[0][0]
        return embedding


class _Autoencoder(nn.Module):
    """The pipeline's VAE on scaled latents. Decoding applies its safety checker, if it has one."""

    def __init__(self, config: PipelineConfig) -> None:
        super().__init__()
        root = config.unet_directory.parent
        self.vae = read_component(_diffusers.AutoencoderKL, root / "vae")
        self.latent_shape, self.checker = config.sample_shape, None
        factor = 2 ** (len(self.vae.config.block_out_channels) - 1)
        self.image_shape = (3, *(factor * side for side in config.sample_shape[1:]))
        if "safety_checker" in config.components:
            checker_class = safety_checker.StableDiffusionSafetyChecker
            self.checker = read_component(checker_class, root / "safety_checker")
            self.processor = _read_preprocessor(
                _transformers.CLIPImageProcessorPil, root / "feature_extractor"
            )

    def encode_images(self, images: Tensor) -> Tensor:
        latents: Tensor = self.vae.encode(images).latent_dist.mode()
        return latents * float(self.vae.config.scaling_factor)

    def decode_latents(self, latents: Tensor) -> Tensor:
        images = self._decode_unchecked(latents)
        if self.checker is None:
            return images
        return images.masked_fill(self._flag_images(images).view(-1, 1, 1, 1), -1)

    def flag_latents(self, latents: Tensor) -> Tensor:
        """Return whether the safety checker flags the image of each latent, shape (N,)."""
        return self._flag_images(self._decode_unchecked(latents))

    def _decode_unchecked(self, latents: Tensor) -> Tensor:
        images: Tensor = self.vae.decode(latents / self.vae.config.scaling_factor).sample
        return images

    def _flag_images(self, images: Tensor) -> Tensor:
        assert self.checker is not None
        pixels = (images.detach().nan_to_num().clamp(-1, 1) * 127.5 + 127.5).round().byte().cpu()
        inputs = self.processor(list(pixels.numpy()), return_tensors="pt").pixel_values
        _, flags = self.checker(clip_input=inputs.to(images), images=pixels)
        return torch.tensor(flags, device=images.device)


@dataclass(frozen=True)
class StableDiffusionComponents:
    unet: nn.Module
    schedule: Schedule
    autoencoder: _Autoencoder
    conditioning: TextConditioning


class StableDiffusionModel(ConditionalModel, PipelineModel):
    """A U-Net on the latents of a VAE, with cross-attention to a text embedding."""

    default_sampler = DefaultSampler("dpm++2m", steps=20)

    def __init__(
        self,
        config: PipelineConfig,
        components: StableDiffusionComponents,
        device: torch.device,
        bfloat16: bool,
    ) -> None:
        self.conditioning, autoencoder = components.conditioning, components.autoencoder
        null_condition = self.conditioning.encode_prompt(())[None]
        PipelineModel.__init__(
            self, config, components.unet, components.schedule, device, bfloat16, null_condition
        )
        self.vectors = null_condition.to(self.device)
        self.data_space = create_latent_space(
            autoencoder, autoencoder.image_shape, self.device, autoencoder.checker is not None
        )
        self._get_call_seconds = cache(self._measure_call_seconds)  # Shared with every copy.

    def estimate_call_seconds(self) -> float | None:
        return self._get_call_seconds() if self.device == CPU else None

    def _measure_call_seconds(self) -> float:
        y, start = create_example_batch(self.sample_shape), time.perf_counter()
        self.denoise(y, 1.0)
        return time.perf_counter() - start

    def _get_batch_size(self, y: Tensor) -> int:
        if self.device == CPU:
            return super()._get_batch_size(y)
        _, height, width = self.data_space.image_shape
        return max(1, GPU_PIXELS_PER_CALL // (height * width))


def _read_preprocessor(preprocessor_class: Any, directory: Path) -> Any:
    try:
        return preprocessor_class.from_pretrained(directory, local_files_only=True)
    except Exception as error:  # The tokenizers library raises a plain Exception.
        raise InputError("damaged_checkpoint", folder=directory, cause=error) from error


def read_stable_diffusion(config: PipelineConfig) -> StableDiffusionComponents:
    """Read every component in float32 on the CPU, with fixed classes and no repository code."""
    root = config.unet_directory.parent
    tokenizer = _read_preprocessor(_transformers.CLIPTokenizer, root / "tokenizer")
    text_encoder = read_component(_transformers.CLIPTextModel, root / "text_encoder")
    return StableDiffusionComponents(
        read_component(_ConditionalUNet, config.unet_directory),
        read_schedule(config),
        _Autoencoder(config),
        TextConditioning(tokenizer, text_encoder),
    )
