"""Readers that convert raw downloads into prepared datasets."""
