"""Synthetic demo datasets, generated offline in the official layouts and converted by the real readers."""
