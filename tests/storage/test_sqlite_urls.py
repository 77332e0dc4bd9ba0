"""A SQLite URL names the file that was meant, or is refused by its cause."""

from pathlib import Path

import pytest
from support.urls import held_in_objects, refusal

from sessionkit.backends import SQLiteBackend
from sessionkit.backends._url import open_backend


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path.resolve()


@pytest.mark.parametrize("make", [open_backend, SQLiteBackend])
@pytest.mark.parametrize(
    "url",
    [
        "sqlite:///a.db",
        "sqlite:///a.db\r",
        " sqlite:///a.db \r\n",
        "\ufeffsqlite:///a.db",
        '"sqlite:///a.db"',
        "'sqlite:///a.db'\r",
        "SQLite:///a.db",
        "sqlite3:///a.db",
        "sqlite+aiosqlite:///./a.db",
        "sqlite+pysqlite:///{here}/a.db",
        "sqlite:///a.db?check_same_thread=False",
        "sqlite:///a.db?timeout=20&cache=shared&_journal_mode=WAL",
        "sqlite:///a.db?",
        "sqlite:///file:a.db?mode=rwc&uri=true",
        "file:./a.db",
        "file://{here}/%61.db",
    ],
)
def test_a_pasted_sqlite_url_names_the_file_that_was_meant(here, make, url):
    assert make(url.format(here=here)).location == str(here / "a.db")


@pytest.mark.parametrize("make", [open_backend, SQLiteBackend])
@pytest.mark.no_wine
def test_a_sqlite_url_may_be_an_object(here, make):
    for url in held_in_objects("sqlite+aiosqlite:///new dir/é.db?timeout=3"):
        assert make(url).location == str(here / "new dir" / "é.db")


@pytest.mark.parametrize("path", ["a.db\r", '"a.db"', "a.db?check_same_thread=False"])
def test_a_pasted_path_names_the_file_that_was_meant(here, path):
    assert SQLiteBackend(path).location == str(here / "a.db")


@pytest.mark.parametrize(
    "name", ["a?b#c%41.db", "100%.db", "a$b.db", "it's.db", "we{ir}d.db", "no #1.db", "./~/a.db"]
)
def test_an_unusual_name_is_taken_as_it_stands(here, name):
    for backend in (open_backend(f"sqlite:///{name}"), SQLiteBackend(name)):
        assert backend.location == str(here / name)


@pytest.mark.parametrize("name", ["a.db?timeout=1", "my%20dir/a.db", "'a'.db", "$a/{b}/c.db "])
def test_a_path_object_is_taken_more_literally(here, name):
    assert open_backend(Path(name)).location == str(here / name)


ODD_SQLITE_NAMES = [
    ("${HOME}/a.db", "variable"),
    ("${DATA:-/var}/a.db", "variable"),
    ("$HOME/a.db", "variable"),
    ("$(pwd)/a.db", "variable"),
    ("%APPDATA%/a.db", "variable"),
    ("{folder}/a.db", "variable"),
    ("app-$STAGE.db", "variable"),
    ("a.db?mode=ro", "option mode"),
    ("a.db?mode=memory&cache=shared", "in memory"),
    ("a.db?fsync=maybe", "true or false"),
    ("a.db?fsync=", "true or false"),
    ("a.db?nolock", "option nolock"),
    ('a.db"', "quote"),
    ("a.db # the sessions", "comment"),
    ("my%20dir/a.db", "%20"),
    ("sqlite:///a.db", "scheme"),
    ("<path>/a.db", "placeholder"),
    ("{name}.db", "placeholder"),
    (" a.db", "space"),
]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("sqlite:a.db", "scheme"),
        ("jdbc:sqlite:a.db", "scheme"),
        ("DATABASE_URL=sqlite:///a.db", "scheme"),
        ("<sqlite:///a.db>", "scheme"),
        (r"sqlite:///C:\data\a.db", "Windows"),
        ("C:/data/a.db", "Windows"),
        (r"a.db\n", "suffix"),
    ],
)
@pytest.mark.posix
def test_a_url_with_a_slip_in_it_is_not_taken_for_a_path(text, cause):
    assert cause in refusal(SQLiteBackend, text)


@pytest.mark.parametrize(("name", "cause"), ODD_SQLITE_NAMES)
def test_a_sqlite_name_that_is_hardly_meant_is_refused(here, name, cause):
    assert cause in refusal(open_backend, f"sqlite:///{name}")
    assert list(here.iterdir()) == []


@pytest.mark.parametrize("name", ["a.db\r", "a.db?timeout=1", "a.db?mode=ro", "a.db?fsync=false"])
@pytest.mark.posix
def test_a_file_whose_name_now_means_another_is_not_left_behind(here, name):
    file = here / name
    file.touch()
    for make, text in ((open_backend, f"sqlite:///{name}"), (SQLiteBackend, name)):
        assert f"named {name!r}, but that text means 'a.db'. Rename" in refusal(make, text)
    assert open_backend(file).location == str(file)


@pytest.mark.posix
def test_a_folder_that_exists_may_have_any_name(here):
    (here / "{stage}").mkdir()
    assert open_backend("sqlite:///{stage}/a.db").location == str(here / "{stage}" / "a.db")


@pytest.mark.posix
def test_a_folder_named_sqlite_does_not_capture_a_url(here):
    (here / "sqlite:").mkdir()
    (here / "sqlite:" / "a.db").touch()
    assert open_backend("sqlite:///a.db").location == str(here / "a.db")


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
