"""Conversion of raw files into prepared datasets, and sampling of episodes from them."""
