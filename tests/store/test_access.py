"""Where the database is, and who may read it."""

import os
import stat
from pathlib import Path
from urllib.parse import quote

import pytest
from psycopg.conninfo import conninfo_to_dict

from batchrunner import DatabaseError, Queue, UsageError


def modes():
    return {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path().glob("batchrunner.db*")}


def every_file(mode):
    return {f"batchrunner.db{ending}": mode for ending in ("", "-wal", "-shm", "-lock")}


def test_a_new_database_is_its_owners_alone_and_side_files_follow_a_change(provider):
    with Queue() as queue:
        queue.submit([{"prompt": "secret"}], batch="b")
        assert modes() == every_file(0o600)
    os.chmod("batchrunner.db", 0o664)
    with Queue() as queue:
        queue.cancel()
        assert modes() == every_file(0o664)


@pytest.mark.parametrize(
    "spelling",
    [
        "host={host} port={port} dbname={dbname} user={user} password='a secret'",
        " application_name = mine dbname={dbname} host={host} port={port} user={user}",
        "postgres://{user}:secret@{host}:{port},{host}:{port}/{dbname}",
        "postgresql:///{dbname}?host={host},{host}&port={port}&user={user}&password=secret",
        "postgresql+psycopg2://{user}@{host}:{port}/{dbname}",
    ],
)
def test_what_libpq_takes_reaches_postgres(postgres, spelling):
    url = postgres.new_database()
    with Queue(spelling.format(**conninfo_to_dict(url))) as queue:
        queue.submit([{"prompt": "p"}], batch="b", model="m")
        assert "secret" not in str(queue)
    with Queue(url) as queue:
        assert queue.status().batches[0].total == 1
    assert os.listdir() == []


def test_a_folder_is_where_the_socket_is(tmp_path):
    with pytest.raises(DatabaseError, match=f"{tmp_path}/.s.PGSQL.5432"):
        Queue(f"postgresql://{quote(str(tmp_path), safe='')}/q").status()


@pytest.mark.parametrize("bad", ["password=secret nonsense", "postgresql://me:secret%zz@h/q"])
def test_what_it_cannot_read_is_not_quoted(bad):
    with pytest.raises(UsageError, match="cannot be read") as raised:
        Queue(bad)
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("name", ["seed=1.db", "./host=a dbname=b"])
def test_a_file_may_have_an_equals_sign(name):
    with Queue(name) as queue:
        queue.upgrade()
    assert Path(name).is_file()
