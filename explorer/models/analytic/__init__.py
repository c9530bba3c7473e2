"""Denoisers with a closed form: Gaussian mixtures and finite sets of images."""
