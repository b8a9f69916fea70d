"""Planning: which jobs a configuration specifies, and which of them are complete."""
