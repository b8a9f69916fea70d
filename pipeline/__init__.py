"""The experiment pipeline: dataset preparation, training, hyperparameter search, tracking and reports."""
