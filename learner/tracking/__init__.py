"""`--track`: a process of its own sends the run folder's news to MLflow or W&B."""
