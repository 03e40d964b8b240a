"""`rlzoo tune`: hyperparameter search on Optuna, whose trials are cases of a suite."""
