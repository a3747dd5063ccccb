"""Several configs, over seeds and folds, to one table."""
