"""Every view that takes a model, on the U-Net of google/ddpm-ema-celebahq-256 with random weights.

A call takes seconds on a CPU, so each view is stopped after its first frame, unless --whole is
given. Prints each view's NFE, and the process's peak memory so far.
"""

import argparse
import os
import tempfile

import diffusers
import torch

import explorer as ex
from benchmarks.timing import print_row, read_memory_megabytes
from explorer.scene.stream import Keyframes
from explorer.server.services import Services
from explorer.views.catalogue import VIEWS
from explorer.views.settings import get_declarations

MIN_NFE_SETTINGS = {"source": "picture", "lane2": "none", "lane3": "none", "lane4": "none"}


def create_random_unet() -> torch.nn.Module:
    torch.manual_seed(0)
    return diffusers.UNet2DModel(
        sample_size=256,
        block_out_channels=(128, 128, 256, 256, 512, 512),
        down_block_types=(*["DownBlock2D"] * 4, "AttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "AttnUpBlock2D", *["UpBlock2D"] * 4),
        attention_head_dim=None,
        downsample_padding=0,
        flip_sin_to_cos=False,
        freq_shift=1,
        norm_eps=1e-6,
    )


def create_services(wrapped: bool) -> Services:
    """Serve the U-Net from a pipeline directory, as for a hub id, or through ex.wrap."""
    if wrapped:
        return Services("cpu", {"large": ex.wrap(create_random_unet(), shape=(3, 256, 256))})
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "large")
        diffusers.DDPMPipeline(create_random_unet(), diffusers.DDPMScheduler()).save_pretrained(
            path
        )
        return Services("cpu", [path])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--wrapped", action="store_true", help="through ex.wrap")
    parser.add_argument("--whole", action="store_true", help="run each view to its end")
    parser.add_argument("views", nargs="*", default=list(VIEWS), help="default: all")
    args = parser.parse_args()
    services, batch_sizes = create_services(args.wrapped), []
    network = services.models.get_model("large").network
    network.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
    print_row("View", "NFE", "Peak memory")
    for view in map(VIEWS.__getitem__, args.views):
        if "model" not in (declarations := get_declarations(view.settings)):
            continue
        settings = {
            k: v for k, v in MIN_NFE_SETTINGS.items() if k in declarations and not args.whole
        }
        stream = view.stream_scene(
            view.parse_settings(settings | {"model": "large"}), services.resources
        )
        batch_sizes.clear()
        try:
            for message in filter(None, stream):
                if isinstance(message, Keyframes) and batch_sizes and not args.whole:
                    break
        except ex.InputError as input_error:  # Views with a prompt require a conditional model.
            print(f"{view.name}: {input_error}")
        peak_megabytes = read_memory_megabytes(os.getpid(), "VmHWM")
        print_row(view.name, str(sum(batch_sizes)), f"{peak_megabytes} MB")


if __name__ == "__main__":
    main()
