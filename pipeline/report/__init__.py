"""Tables and figures generated from trial records."""
