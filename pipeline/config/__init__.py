"""The schema of params.yaml, its loader, and the paths of a project."""
