"""Every picture that ulterior draws. Each function draws on `ax`, or on a new figure, and returns the figure."""

from .analysis.canvas import save
from .analysis.charts import (
    action_shares,
    calibration,
    draws,
    expected_weights,
    feature_counts,
    intentions,
    observed_against_predicted,
    observed_rewards,
    partial_dependence,
    rounds,
    weights,
)
from .analysis.maps import error_map, link_rewards, network_map, occupancy_map, reward_map, write_geojson

__all__ = [
    "action_shares", "calibration", "draws", "error_map", "expected_weights", "feature_counts", "intentions",
    "link_rewards", "network_map", "observed_against_predicted", "observed_rewards", "occupancy_map",
    "partial_dependence", "reward_map", "rounds", "save", "weights", "write_geojson",
]  # fmt: skip
