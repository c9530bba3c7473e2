"""The comparison that every backend and every CUDA graph must pass."""

from torch import Tensor

# Relative to the output's norm. Correct backends differ by about 1e-6, and up to 2% in bfloat16.
FLOAT32_TOLERANCE, BFLOAT16_TOLERANCE = 1e-3, 0.05


def get_tolerance(use_bfloat16: bool) -> float:
    """Return the relative error that is allowed in this precision."""
    return BFLOAT16_TOLERANCE if use_bfloat16 else FLOAT32_TOLERANCE


def check_output(actual: Tensor, expected: Tensor, tolerance: float) -> None:
    """Raise ArithmeticError if ‖actual − expected‖ > tolerance·‖expected‖. NaN counts as 0."""
    actual, expected = actual.cpu().nan_to_num(), expected.cpu().nan_to_num()
    error_norm, expected_norm = (actual - expected).norm(), expected.norm()
    if error_norm > tolerance * expected_norm:
        raise ArithmeticError(f"relative error {error_norm / expected_norm:.2g} > {tolerance}")
