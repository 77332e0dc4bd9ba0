"""Helpers for tests of URLs."""

import traceback

import pytest

PASSWORD = "hunter2"


def refusal(make, *arguments, **options):
    with pytest.raises(ValueError) as caught:
        make(*arguments, **options)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def held_in_objects(url):
    pydantic, sqlalchemy = pytest.importorskip("pydantic"), pytest.importorskip("sqlalchemy")
    return [
        pydantic.AnyUrl(url),
        pydantic.SecretStr(url),
        pydantic.Secret(pydantic.AnyUrl(url)),
        sqlalchemy.make_url(url),
    ]
