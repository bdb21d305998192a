"""What to optimise, and the evidence that it is done. An estimator takes a model and data, and knows no world."""
