"""Values as JSON can hold them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl


def plain(value: object) -> Any:
    """With no NumPy or Polars types, and null for whatever is not finite."""
    if isinstance(value, pl.DataFrame):
        return plain(value.to_dicts())
    if isinstance(value, Mapping):
        return {str(name): plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    return None if isinstance(value, float) and not np.isfinite(value) else value
