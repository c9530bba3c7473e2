"""A public URL through Gradio's tunnel."""

import os
import secrets

import gradio as gr
from gradio import tunneling, utils

GENERATED_USERNAME = "explorer"


def is_shared_by_default() -> bool:
    """Apply Gradio's default rule before the launch, so that a shared app gets a login."""
    is_requested = os.environ.get("GRADIO_SHARE", "").lower() == "true"
    return is_requested or utils.colab_check() or utils.is_hosted_notebook()


def generate_login() -> tuple[str, str]:
    return GENERATED_USERNAME, secrets.token_hex(8)


def close_tunnel(blocks: gr.Blocks) -> None:
    """Close the tunnel, which Gradio would leave open to the port's next listener until exit."""
    for tunnel in tunneling.CURRENT_TUNNELS:
        if tunnel.share_token == blocks.share_token:
            tunnel.kill()  # type: ignore[no-untyped-call]
