"""Times the app against its peers, and through Python, the page, HTTP and the command line."""

import argparse

import torch

from benchmarks import (
    against_diffusers,
    load,
    neighbours,
    network,
    scaling,
    serving,
    training,
    wrapped,
)
from benchmarks.timing import print_row
from explorer.models.inference.devices import describe_device, select_device

PARTS = {
    "peers": against_diffusers,
    "python": scaling,
    "serving": serving,
    "network": network,
    "notebook": wrapped,
    "training": training,
    "neighbours": neighbours,
    "load": load,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="default: every part")
    parts, device = parser.parse_args().only or PARTS, select_device()
    print_row("Device", f"{describe_device(device)}, {torch.get_num_threads()} threads")
    for part in parts:
        PARTS[part].main()


if __name__ == "__main__":
    main()
