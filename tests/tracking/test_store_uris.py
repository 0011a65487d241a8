"""Store URIs that are shown to users contain no password."""

from pathlib import Path

from framecast.tracking.store import describe_failure, to_shareable_uri


def test_a_uri_on_the_model_page_has_no_password_and_no_relative_path():
    assert to_shareable_uri("postgresql://me:p@ss@db:5432/x") == "postgresql://me@db:5432/x"
    assert to_shareable_uri("http://mlflow:5000") == "http://mlflow:5000"
    assert to_shareable_uri("sqlite:///a/mlflow.db") == f"sqlite:///{Path.cwd()}/a/mlflow.db"


def test_a_failure_description_omits_credentials():
    assert describe_failure(OSError("no\npostgresql://me:pw@db/x")) == "no postgresql://db/x"
