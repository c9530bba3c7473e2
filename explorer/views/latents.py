"""Helpers for the views that serve only latent models."""

import math

from explorer.core.model import Model
from explorer.scene.equations import render_html
from explorer.scene.layers import Text, render_action_button
from explorer.scene.stream import Scene
from explorer.texts import format_text
from explorer.views.code import format_program
from explorer.views.display import MAX_DECODED_FRAMES, get_image_shape
from explorer.views.start import LoadedModel

DEFAULT_MODEL = "faces-latent"
MAX_DECODED_VALUES = 2**20  # Per timeline: 37 RGB images at 96 px.


def get_single_image_frame_count(model: Model) -> int:
    """Return how many frames a timeline may have, if each frame decodes only one image."""
    return max(MAX_DECODED_FRAMES, MAX_DECODED_VALUES // math.prod(get_image_shape(model)))


def build_pixel_model_scene(loaded: LoadedModel) -> Scene:
    """Return the scene that replaces a view of latent diffusion when the model is not one."""
    label = format_text("latent_model.try", model=DEFAULT_MODEL)
    button = render_action_button(label, model=DEFAULT_MODEL)
    text = Text(render_html("latent_model.required", model=loaded.name, button=button))
    return Scene([text], code=format_program(loaded.code, "result = model.sample_shape"))
