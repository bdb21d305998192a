"""From a fit to a decision: comparison, what-if, figures and the report."""
