"""Every picture that ulterior draws. Each function draws on `ax`, or on a new figure, and returns the figure."""

from .analysis.charts import (
    calibration,
    feature_counts,
    intentions,
    link_rewards,
    network_map,
    observed_against_predicted,
    occupancy_map,
    partial_dependence,
    reward_map,
    rounds,
    save,
    weights,
    write_geojson,
)

__all__ = [
    "calibration", "feature_counts", "intentions", "link_rewards", "network_map", "observed_against_predicted",
    "occupancy_map", "partial_dependence", "reward_map", "rounds", "save", "weights", "write_geojson",
]  # fmt: skip
