"""Utilities that depend on no other layer: files, locks, hashes and validation."""
