"""One module for each pipeline command."""
