"""Training, scoring and recording one trial. This package does not depend on Ray, MLflow or DVC."""
