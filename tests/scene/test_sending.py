"""Which frames are sent before a run's end, and which predictor encodes them."""

import numpy as np
import pytest
from markupsafe import Markup

from explorer.scene.layers import Timeline
from explorer.scene.residuals import ResidualCoder
from explorer.scene.sending import encode_stream
from explorer.scene.stream import Scene, create_keyframe
from scripts.scenes import decode_messages


@pytest.mark.parametrize(
    ("model", "image_size", "expected"),
    [("fast", 300, [0, 5, 10, 12]), ("slow", 300, range(13)), ("fast", 96, range(13))],
)
def test_only_large_frames_of_a_fast_model_follow_the_end(model, image_size, expected):
    image = np.zeros((3, image_size, image_size), np.uint8)
    scene = Scene([Timeline(12, Markup(), "", follows=True)], models=[model])
    stream = [scene, *(create_keyframe(position, {"x": image}) for position in range(13))]
    _, *messages = decode_messages(b"".join(filter(None, encode_stream(stream, ["fast"]))))
    order = [message.get("positions", ["end"])[0] for message in messages]
    assert order == [*expected, "end", *sorted(set(range(13)) - set(expected))]


@pytest.mark.parametrize(("image_size", "expected_weight"), [(32, 1), (160, -1)])
def test_only_a_large_image_gets_a_fitted_predictor(image_size, expected_weight):
    image = np.random.default_rng(0).integers(0, 256, (3, image_size, image_size), np.uint8)
    coder = ResidualCoder()
    coder.encode_image("x", image, exact=True)
    residual = coder.encode_image("x", 255 - image, exact=True)
    # The ridge term shrinks a fitted weight slightly.
    assert residual.sources == [("x", 0, pytest.approx(expected_weight * 4096, rel=0.01))]
