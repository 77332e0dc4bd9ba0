"""What templates and other programs leave in a URL never silently names another database."""

import pytest

from sessionkit.backends._addresses import postgres_url
from sessionkit.backends._url import open_backend

SLIPS = [
    ("%(here)s/a.db", "variable"),
    ("$env:APPDATA/a.db", "variable"),
    ("`pwd`/a.db", "variable"),
    ("data/$name.db", "variable"),
    ("app_{stage}.db", "variable"),
    ("{stage}-app/a.db", "variable"),
    ("None", "not set"),
    ("None/a.db", "not set"),
    ("a.db\nDEBUG=1", "line break"),
    ("PosixPath('a.db')", "repr"),
    (r".\data\a.db", "backslash"),
    ("sessions  # for now", "comment"),
]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path.resolve()


@pytest.mark.posix
@pytest.mark.parametrize(("name", "cause"), SLIPS)
def test_a_slip_is_refused_unless_the_file_exists(here, name, cause):
    with pytest.raises(ValueError, match=cause):
        open_backend(f"sqlite:///{name}")
    file = here / name
    file.parent.mkdir(exist_ok=True)
    file.touch()
    assert open_backend(f"sqlite:///{name}").location == str(file)


@pytest.mark.parametrize("name", ["Nonesuch.db", "$5.db", "50%(net).db", "issue #1.db"])
def test_a_name_that_only_resembles_one_is_taken(here, name):
    assert open_backend(f"sqlite:///{name}").location == str(here / name)


def test_typographic_single_quotes_are_left_out(here):
    assert open_backend("\u2018sqlite:///a.db\u2019").location == str(here / "a.db")


def test_tls_without_verification_as_node_spells_it():
    assert postgres_url("postgres://h/d?sslmode=no-verify")[0] == "postgresql://h/d?sslmode=require"
