"""Hyperparameter searches. They select on validation NLL, and never read the test set."""
