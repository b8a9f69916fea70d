"""Decoding image files, preprocessing them for a model, and composing mosaics."""
