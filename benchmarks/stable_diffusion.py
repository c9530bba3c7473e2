"""Memory and time at the full Stable Diffusion 1.5 architecture, with random weights, on the CPU.

`python -m benchmarks.stable_diffusion save DIRECTORY` writes the pipeline in float16 (2.1 GB), and
`python -m benchmarks.stable_diffusion measure DIRECTORY` loads it in a new process.
"""

import argparse
import resource
import string
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import diffusers
import torch
import transformers

import explorer as ex


def save_random_pipeline(directory: str) -> None:
    """Save a pipeline without a safety checker. Its tokenizer has one token for each letter."""
    models: Any = diffusers
    text: Any = transformers
    tokens = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {token: i for i, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
    text_config = text.CLIPTextConfig(
        hidden_size=768, intermediate_size=3072, num_attention_heads=12
    )
    vae = models.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
    )
    pipeline = models.StableDiffusionPipeline(
        vae.half(),
        text.CLIPTextModel(text_config).half(),
        text.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77),
        models.UNet2DConditionModel(sample_size=64, cross_attention_dim=768).half(),
        models.PNDMScheduler(1000, 0.00085, 0.012, "scaled_linear", steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.save_pretrained(directory)


@contextmanager
def report_cost(label: str) -> Iterator[None]:
    """Print the block's wall time and CPU time, and the process's peak memory on Linux."""
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{label}: {wall:.1f} s, {cpu:.1f} s of CPU time, peak {peak:.1f} GiB", flush=True)


def measure_pipeline(directory: str) -> None:
    with report_cost("Loading, with the backend's verification"):
        model = ex.load_model(directory, "cpu")
    print(f"Backend: {model.network.backend}; threads: {torch.get_num_threads()}", flush=True)
    with report_cost("One U-Net call"):
        latents = model.predict_x0(ex.prior_noise(model, 1, 0), 500)
    with report_cost("Decoding one 512 px image"):
        model.decode(latents)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["save", "measure"])
    parser.add_argument("directory")
    arguments = parser.parse_args()
    (save_random_pipeline if arguments.action == "save" else measure_pipeline)(arguments.directory)
