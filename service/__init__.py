"""The REST service: datasets, training jobs, model versions and predictions."""
