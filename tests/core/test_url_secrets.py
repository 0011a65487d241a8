"""URLs that contain credentials are rejected."""

import pytest
from framecast.core.errors import UserError, require_no_secret
from framecast.pipeline.recipes.recipe import load_recipe
from helpers import run_framecast

SECRET_URLS = [
    "s3://key:hun/ter2@bucket/x",
    "sftp://me:hunter2@host:22/x",
    "https://host/a.zip?v=1&X-Amz-Signature=hunter2",
]


@pytest.mark.parametrize("url", SECRET_URLS)
def test_a_secret_in_a_recipe_url_is_rejected_and_not_printed(url, tmp_path):
    (tmp_path / "r.yaml").write_text(f"extends: my-videos\ndata: {{input: '{url}'}}")
    with pytest.raises(UserError, match=r"data\.input has a password") as error:
        load_recipe(str(tmp_path / "r.yaml"))
    assert "ter2" not in str(error.value)


@pytest.mark.slow
@pytest.mark.parametrize("url", SECRET_URLS)
def test_a_secret_in_the_output_url_is_rejected_and_not_printed(url):
    assert "ter2" not in run_framecast("run", "smoke", "--out", url, status=2)


def test_urls_without_secrets_are_accepted():
    for url in ("s3://bucket/a@b", "http://host:9000/a@b", "abfs://box@account/x", "models:/a@best", "a:b@c?key=1"):
        require_no_secret(url, "A path")
