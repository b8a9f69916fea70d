"""Statistical comparisons, and verdicts on the papers' claims."""
