import json
import string

import diffusers
import pytest
import torch
import transformers
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker

import explorer as ex
from explorer import errors

CLIP = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def save_tiny_stable_diffusion(directory, prediction_type="epsilon", threshold=None):
    """Save random weights. The safety checker flags a cosine above `threshold`, if one is given."""
    torch.manual_seed(0)
    letters = [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    tokens = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(
        vocab={token: index for index, token in enumerate(tokens)},
        merges=[],
        model_max_length=16,
        pad_token="<|endoftext|>" if prediction_type == "epsilon" else "!",  # As 1.x, and 2.x.
    )
    text_config = transformers.CLIPTextConfig(
        vocab_size=55, max_position_embeddings=16, bos_token_id=53, eos_token_id=54, **CLIP
    )
    widths = {"block_out_channels": (8, 16), "layers_per_block": 1, "norm_num_groups": 4}
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=16,
        attention_head_dim=2,
        use_linear_projection=prediction_type != "epsilon",
        **widths,
    )
    vae = diffusers.AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 2,
        up_block_types=("UpDecoderBlock2D",) * 2,
        scaling_factor=0.4,
        **widths,
    )
    scheduler = diffusers.DDIMScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        clip_sample=False,
        steps_offset=1,
        prediction_type=prediction_type,
    )
    checker = processor = None
    if threshold is not None:
        vision = {"image_size": 16, "patch_size": 8, **CLIP}
        checker = StableDiffusionSafetyChecker(transformers.CLIPConfig(vision_config=vision))
        checker.concept_embeds_weights.data.fill_(threshold)
        processor = transformers.CLIPImageProcessorPil(size=16, crop_size=16)
    text_encoder = transformers.CLIPTextModel(text_config).eval()
    pipeline = diffusers.StableDiffusionPipeline(
        vae, text_encoder, tokenizer, unet, scheduler, checker, processor, None, False
    )
    pipeline.save_pretrained(directory)
    return pipeline


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pipeline")
    save_tiny_stable_diffusion(directory)
    return ex.load_model(directory, "cpu")


@pytest.mark.parametrize("prediction_type", ["epsilon", "v_prediction"])
def test_image_equals_diffusers(tmp_path, prediction_type):
    pipeline, latents = (
        save_tiny_stable_diffusion(tmp_path, prediction_type),
        torch.randn(1, 4, 8, 8),
    )
    expected = pipeline(
        "a red fox",
        negative_prompt="blurry",
        guidance_scale=5.0,
        num_inference_steps=5,
        latents=latents,
        output_type="pt",
    ).images
    model = ex.load_model(tmp_path, "cpu").given("a red fox", negative="blurry", guidance=5.0)
    timesteps = [*(pipeline.scheduler.timesteps + 1).tolist(), 0]
    actual = model.decode(ex.sample(model, "ddim", x=latents, timesteps=timesteps).result)
    assert expected.std() > 0.05
    torch.testing.assert_close(actual.clamp(-1, 1), 2 * expected - 1, atol=2e-3, rtol=0)
    mean = pipeline.vae.encode(actual).latent_dist.mean
    torch.testing.assert_close(model.encode(actual), 0.4 * mean, atol=1e-4, rtol=0)


def test_prompt_over_the_token_limit_is_refused(model):
    assert model.conditioning.tokenize("a b")[1:-1] == ["a", "b"]
    assert model.given("a " * 14).calls_per_guess == 2
    for text in ("a " * 15, "a" * 10**7):
        with pytest.raises(errors.PromptError, match="16 tokens"):
            model.given("a", negative=text)


@pytest.mark.parametrize("prompt", [3, None, "\ud800"], ids=ascii)
def test_prompt_must_be_text(model, prompt):
    with pytest.raises(errors.PromptError):
        model.given(prompt)


def test_long_cpu_run_logs_its_duration(model, monkeypatch, caplog):
    assert model.estimate_call_seconds() > 0
    monkeypatch.setattr(model, "_get_call_seconds", lambda: 4.0)
    ex.sample(model.given_between("a", "b", [0, 0.5, 1]), steps=2, n=3)
    assert "about 48 s" in caplog.text


@pytest.mark.parametrize(("threshold", "is_flagged"), [(-2.0, True), (2.0, False)])
def test_decode_and_previews_apply_the_safety_checker(tmp_path, threshold, is_flagged):
    save_tiny_stable_diffusion(tmp_path, threshold=threshold)
    model = ex.load_model(tmp_path, "cpu").given("a")
    assert model.data_space.has_safety_checker
    space, latents = model.data_space, torch.randn(2, 4, 8, 8)
    assert bool((model.decode(latents) == -1).all()) == is_flagged
    for display in (space.preview, space.render_noise, space.blank_flagged_states):
        assert bool((display(latents) == 0).all()) == is_flagged


@pytest.mark.parametrize(
    "name", ["StableDiffusionXLPipeline", "StableDiffusion3Pipeline", "FluxPipeline"]
)
def test_other_text_pipelines_are_refused_by_name(tmp_path, name):
    index = {"_class_name": name, "text_encoder": ["transformers", "CLIPTextModel"]}
    (tmp_path / "model_index.json").write_text(json.dumps(index))
    with pytest.raises(errors.UnsupportedError, match=name):
        ex.load_model(tmp_path)


def test_the_optimized_cpu_backend_passes_verification(model):
    assert "channels-last" in str(model.network.backend)
