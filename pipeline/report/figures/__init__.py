"""Charts, diagrams, sample sheets and attention maps."""
