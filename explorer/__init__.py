"""DDPM Explorer: diffusion models that you can handle. docs/python.md is the manual."""

from explorer.core.forward import add_noise, markov_walk
from explorer.core.guidance import guided
from explorer.core.likelihood.bound import bound_term, elbo
from explorer.core.likelihood.estimators import log_likelihood, log_likelihood_by_quadrature
from explorer.core.model import Model
from explorer.core.posterior import posterior
from explorer.core.samplers.inpainting import inpaint
from explorer.core.samplers.langevin import langevin
from explorer.core.samplers.perturbation import corrected, observation, perturbed
from explorer.core.samplers.sampling import invert, prior_noise, sample, trajectory
from explorer.core.schedule import Schedule, schedule
from explorer.errors import InputError
from explorer.images import example_file, fit_image, load_image, mask_of_strokes, png_bytes, psnr
from explorer.metrics import compute_frechet_distance, compute_precision_recall
from explorer.models import binomial
from explorer.models.analytic.finite_set import exact_denoiser, nearest
from explorer.models.analytic.mixture import GaussianMixture
from explorer.models.analytic.shapes import drawn, shape
from explorer.models.inspection import look_inside
from explorer.models.loaders.loading import load_model
from explorer.models.loaders.wrapped import wrap
from explorer.notebook import launch, show
from explorer.training.image_training import train_pictures
from explorer.training.points import train_points
from explorer.training.small_faces import small_faces

__all__ = [
    "GaussianMixture",
    "InputError",
    "Model",
    "Schedule",
    "add_noise",
    "binomial",
    "bound_term",
    "compute_frechet_distance",
    "compute_precision_recall",
    "corrected",
    "drawn",
    "elbo",
    "exact_denoiser",
    "example_file",
    "fit_image",
    "guided",
    "inpaint",
    "invert",
    "langevin",
    "launch",
    "load_image",
    "load_model",
    "log_likelihood",
    "log_likelihood_by_quadrature",
    "look_inside",
    "markov_walk",
    "mask_of_strokes",
    "nearest",
    "observation",
    "perturbed",
    "png_bytes",
    "posterior",
    "prior_noise",
    "psnr",
    "sample",
    "schedule",
    "shape",
    "show",
    "small_faces",
    "train_pictures",
    "train_points",
    "trajectory",
    "wrap",
]
