"""Tracking runs and registering models, with MLflow."""
