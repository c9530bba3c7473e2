"""The configs of a diffusers pipeline, and whether we can honour them."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from explorer.errors import InputError

CONFIG_FILES = (
    "model_index.json",
    "config.json",
    "scheduler_config.json",
    "unet/config.json",
    "scheduler/scheduler_config.json",
)
# A weights file, or the index of its shards. An index has the variant in one of two positions.
WEIGHTS = re.compile(
    r"diffusion_pytorch_model(?:\.(\w+))?\.(safetensors|bin)(\.index(?:\.(\w+))?\.json)?"
)
TRANSFORMERS_WEIGHTS = re.compile(WEIGHTS.pattern.replace("diffusion_pytorch_", "(?:pytorch_)?"))
STABLE_DIFFUSION = "StableDiffusionPipeline"
# The components of a Stable Diffusion pipeline, and the classes that model_index.json may name.
STABLE_DIFFUSION_COMPONENTS: dict[str, tuple[str | None, ...]] = {
    "vae": ("AutoencoderKL",),
    "text_encoder": ("CLIPTextModel",),
    "tokenizer": ("CLIPTokenizer", "CLIPTokenizerFast"),
    "safety_checker": ("StableDiffusionSafetyChecker", None),
}
# For each component with weights: whether diffusers stores them, rather than transformers.
WEIGHTED_COMPONENTS = {"vae": True, "text_encoder": False, "safety_checker": False}
COMPONENT_FILE = re.compile(  # A config or a vocabulary.
    r"(vae|text_encoder|safety_checker)/config\.json|(tokenizer|feature_extractor)/\w+\.(json|txt)"
)
FIXED_VARIANCES = (None, "fixed_small", "fixed_small_log", "fixed_large", "fixed_large_log")
LEARNED_VARIANCES = ("learned", "learned_range")
# Schedulers for networks that were trained on a table of β, with t − 1 as the label.
SCHEDULERS = (
    "DDPMScheduler",
    "DDIMScheduler",
    "PNDMScheduler",
    "DPMSolverMultistepScheduler",
    "DPMSolverSinglestepScheduler",
    "DEISMultistepScheduler",
    "UniPCMultistepScheduler",
    "EulerDiscreteScheduler",
    "EulerAncestralDiscreteScheduler",
    "HeunDiscreteScheduler",
    "LMSDiscreteScheduler",
)
# setting: the values that we support. A config that leaves a setting out has its first value.
UNET_SETTINGS: dict[str, tuple[Any, ...]] = {
    "_class_name": ("UNet2DModel",),
    "in_channels": (3, 1),
    "num_class_embeds": (None,),
    "class_embed_type": (None,),
    "time_embedding_type": ("positional",),
}
CONDITIONAL_UNET_SETTINGS = UNET_SETTINGS | {
    "_class_name": ("UNet2DConditionModel",),
    "in_channels": (4,),
    "addition_embed_type": (None,),
    "encoder_hid_dim_type": (None,),
    "time_cond_proj_dim": (None,),
}
SCHEDULER_SETTINGS: dict[str, tuple[Any, ...]] = {
    "_class_name": SCHEDULERS,
    "prediction_type": ("epsilon", "v_prediction", "sample"),
    "predict_epsilon": (True,),
    "beta_schedule": ("linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid"),
    "variance_type": (*FIXED_VARIANCES, *LEARNED_VARIANCES),
    "thresholding": (False,),
    "clip_sample_range": (1,),
    "timestep_type": ("discrete",),
    "use_flow_sigmas": (False,),
}


@dataclass(frozen=True)
class PipelineConfig:
    unet_directory: Path
    scheduler: dict[str, Any]
    sample_shape: tuple[int, ...]
    components: tuple[str, ...] = ()  # Those of Stable Diffusion besides the U-Net and scheduler.

    @property
    def is_latent(self) -> bool:
        return "vae" in self.components

    def list_weight_directories(self) -> list[tuple[Path, bool]]:
        """Return each directory of weights, and whether diffusers stores them."""
        others = [
            (self.unet_directory.with_name(name), is_diffusers)
            for name, is_diffusers in WEIGHTED_COMPONENTS.items()
            if name in self.components
        ]
        return [(self.unet_directory, True), *others]


@dataclass(frozen=True)
class WeightsFile:
    name: str
    variant: str | None  # Such as "fp16".
    is_safetensors: bool
    is_index: bool  # Whether it lists shards.


def select_weights_file(names: Iterable[str], is_diffusers: bool = True) -> WeightsFile | None:
    """The file to load, among those of a component: the full weights if any, then safetensors."""
    matches = filter(
        None, map((WEIGHTS if is_diffusers else TRANSFORMERS_WEIGHTS).fullmatch, names)
    )
    files = [
        WeightsFile(match[0], match[1] or match[4], match[2] == "safetensors", bool(match[3]))
        for match in matches
    ]
    return min(
        files,  # diffusers prefers an index to a single file of the same variant and format.
        key=lambda file: (file.variant or "", not file.is_safetensors, not file.is_index),
        default=None,
    )


def read_shard_names(index_path: Path) -> list[str]:
    """The files that an index lists. Each must be in the index's own directory."""
    weight_map = _read_json(index_path).get("weight_map")
    names = sorted(set(map(str, weight_map.values()))) if isinstance(weight_map, dict) else []
    if not names or any(Path(name).name != name for name in names):
        cause = f"{index_path.name}: weight_map"
        raise InputError("damaged_checkpoint", folder=index_path.parent, cause=cause)
    return names


def check_zero_terminal_snr(scheduler: dict[str, Any]) -> None:
    """Raise InputError unless the prediction type determines x̂₀ where a = 0."""
    if scheduler.get("prediction_type", "epsilon") == "epsilon":
        raise InputError("zero_terminal_snr", setting="prediction_type", value="epsilon")


def is_pipeline(directory: Path) -> bool:
    """Return whether `directory` is a diffusers pipeline rather than a checkpoint."""
    return any(
        (directory / name).exists()
        for name in ("model_index.json", "scheduler_config.json", "unet")
    )


def read_pipeline_config(root: Path) -> PipelineConfig:
    """Read a pipeline's configs, and refuse by name any setting that we cannot honour.

    Each component is in the subdirectory of its name or, in early pipelines, in `root`.
    """
    unet_folder, scheduler_folder = (
        root / part if (root / part).is_dir() else root for part in ("unet", "scheduler")
    )
    components = _read_components(root / "model_index.json")
    unet_settings = CONDITIONAL_UNET_SETTINGS if components else UNET_SETTINGS
    default_channels = unet_settings["in_channels"][0]
    unet = _read_json(unet_folder / "config.json")
    scheduler = {"_class_name": SCHEDULERS[0]} | _read_json(
        scheduler_folder / "scheduler_config.json"
    )
    for config, settings in ((unet, unet_settings), (scheduler, SCHEDULER_SETTINGS)):
        for name, supported in settings.items():
            _require_supported(name, config.get(name, supported[0]), supported)
    channels, size = unet.get("in_channels", default_channels), unet.get("sample_size")
    if scheduler.get("rescale_betas_zero_snr"):
        check_zero_terminal_snr(scheduler)
    variance_type, actual = (
        scheduler.get("variance_type"),
        unet.get("out_channels", default_channels),
    )
    expected = 2 * channels if variance_type in LEARNED_VARIANCES else channels
    if actual != expected:
        raise InputError(
            "out_channels", variance_type=variance_type, expected=expected, actual=actual
        )
    sides = size if isinstance(size, list) else [size, size]
    if len(sides) != 2 or not all(isinstance(side, int) and side > 0 for side in sides):
        raise InputError("unsupported", setting="sample_size", value=size, supported="N, [H, W]")
    widths = unet.get("block_out_channels")
    levels = len(widths) if isinstance(widths, list) else 4  # diffusers' default.
    stride = 2 ** max(0, levels - 1)
    if any(side % stride for side in sides):  # The skip connections would not fit.
        raise InputError("sample_size", value=size, levels=levels, stride=stride)
    return PipelineConfig(unet_folder, scheduler, (channels, *sides), components)


def _read_components(index_path: Path) -> tuple[str, ...]:
    """Return `PipelineConfig.components`. Any other kind of pipeline is refused by name."""
    index = _read_json(index_path) if index_path.exists() else {}
    classes = {
        name: entry[-1] for name, entry in index.items() if isinstance(entry, list) and any(entry)
    }
    if (class_name := index.get("_class_name")) == STABLE_DIFFUSION:
        for name, supported in STABLE_DIFFUSION_COMPONENTS.items():
            _require_supported(name, classes.get(name), supported)
        return tuple(name for name in STABLE_DIFFUSION_COMPONENTS if name in classes)
    if classes.keys() & {"text_encoder", "transformer"}:
        raise InputError("unsupported_pipeline", name=class_name)
    for name in classes:
        _require_supported("component", name, ("unet", "scheduler"))
    return ()


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            "damaged_checkpoint", folder=path.parent, cause=f"{path.name}: {error}"
        ) from error


def _require_supported(setting: str, value: Any, supported: tuple[Any, ...]) -> None:
    if value not in supported:
        raise InputError(
            "unsupported", setting=setting, value=value, supported=", ".join(map(str, supported))
        )
