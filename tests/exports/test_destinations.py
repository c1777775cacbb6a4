import io
import os
import pty
import sys
from pathlib import Path

import pytest

from batchrunner import BatchrunnerError, UsageError
from batchrunner.api.export import check_destination


@pytest.fixture
def done(queue, provider):
    provider.default = "Red \x1b[31m \x9b text"
    queue.submit([{"prompt": "p"}])
    queue.run()
    return queue


@pytest.mark.parametrize(
    ("path", "format", "message"),
    [
        ("out.docx", None, "Cannot tell the format"),
        ("out.csv", "yaml", "no format 'yaml'"),
        ("nowhere/out.csv", None, "create the folder"),
        (".", "csv", "is a folder"),
        ("batchrunner.db", "jsonl", "is the database"),
        ("batchrunner.db-wal", "jsonl", "is the database"),
        ("link.csv", None, "is the database"),
    ],
)
@pytest.mark.parametrize("is_a_fresh_copy", [True, False])
def test_a_bad_destination_is_refused_early(
    queue, provider, path, format, message, is_a_fresh_copy
):
    if not is_a_fresh_copy:
        queue.submit([{"prompt": "Hello"}])
    os.symlink("batchrunner.db", "link.csv")
    with pytest.raises(UsageError, match=message):
        check_destination(path, format)
    with pytest.raises(UsageError, match=message):
        queue.export(path, format=format)


@pytest.mark.parametrize(("format", "library"), [("xlsx", "xlsxwriter"), ("parquet", "pyarrow")])
def test_a_missing_library_is_named(monkeypatch, format, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UsageError, match=f"pip install {library}"):
        check_destination(f"OUT.{format.upper()}", None)


@pytest.mark.parametrize("format", ["jsonl", "csv", "xlsx", "parquet"])
def test_an_interrupted_export_leaves_the_old_file(done, format):
    def interrupt(_):
        raise KeyboardInterrupt

    old = Path("folder/out")
    old.parent.mkdir()
    old.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        done.export(old, format=format, progress=interrupt)
    assert list(old.parent.iterdir()) == [old]
    assert old.read_text() == "old"


def test_a_file_keeps_its_link_and_its_permissions(done):
    real = Path("real")
    real.touch(0o600)
    os.symlink(real, "out.jsonl")
    done.export("out.jsonl")
    assert Path("out.jsonl").is_symlink()
    assert (real.stat().st_mode & 0o777, real.read_text().count("\n")) == (0o600, 1)


def test_only_a_csv_file_gets_a_byte_order_mark(done):
    stream = io.BytesIO()
    done.export(stream, format="csv")
    done.export("out.csv")
    assert Path("out.csv").read_bytes() == b"\xef\xbb\xbf" + stream.getvalue()
    assert stream.getvalue().startswith(b"custom_id,prompt,output,")


@pytest.mark.parametrize(("format", "start"), [("csv", b"cu"), ("xlsx", b"PK"), ("parquet", b"PA")])
def test_a_named_pipe_is_written_not_replaced(done, format, start):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        done.export("pipe", format=format)
        assert pipe.read().startswith(start)


@pytest.mark.parametrize("format", ["jsonl", "csv", "parquet", "xlsx"])
def test_a_full_disk_is_a_plain_error(done, format):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(28, "No space left on device")

    with pytest.raises(BatchrunnerError, match="No space left"):
        done.export(Full(), format=format)


def test_a_terminal_gets_no_control_characters(done):
    screen, terminal = pty.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "wb") as stream:
        for format in ("csv", "jsonl"):
            done.export(stream, format=format)
        with pytest.raises(UsageError, match="terminal"):
            done.export(stream, format="xlsx")
        text = b""
        while text.count(b"\n") < 3:
            text += shown.read(4096)
    assert text.count(b"Red") == 2
    assert not {"\x1b", "\x9b"} & set(text.decode())


def test_a_text_stream_is_refused(done):
    with pytest.raises(UsageError, match="binary"):
        done.export(io.StringIO())


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_progress_rises_to_the_number_of_rows(queue, provider, format):
    queue.submit({"prompt": f"p{n}"} for n in range(1200))
    counts = []
    assert queue.export(io.BytesIO(), format=format, progress=counts.append).rows == 1200
    assert counts == sorted(counts)
    assert 0 < counts[0] < counts[-1] == 1200


@pytest.mark.parametrize(
    ("name", "format", "text"),
    [
        ("in.csv", None, "prompt,topic\np,t\n"),
        ("in.jsonl", None, '{"prompt": "p"}\n'),
        ("in.jsonl", "openai", '{"prompt": "p"}\n'),
        ("in.jsonl", "chat", '{"messages": [{"role": "user", "content": "p"}]}\n'),
        ("in.csv", None, "prompt,partial_output\np,from an earlier export\n"),
    ],
)
def test_an_export_over_its_input_keeps_one_copy(queue, provider, name, format, text):
    Path(name).write_text(text)
    Path(f"{name}.bak").write_text("another")
    queue.submit(name)
    queue.run()
    assert queue.export(name, format=format).warnings == [
        f"{name} may have been the input, so it is kept as {name}.2.bak."
    ]
    assert queue.export(name, format=format).warnings == []
    kept = {path.name: path.read_text() for path in Path().glob("*.bak")}
    assert kept == {f"{name}.bak": "another", f"{name}.2.bak": text}


def test_an_input_that_was_edited_since_is_kept_too(queue, provider):
    queue.submit([{"topic": "t"}], template="{{ topic }}")
    Path("in.csv").write_text("topic,my notes\nt,n\n")
    os.utime("in.csv", (2**32, 2**32))
    queue.export("in.csv")
    assert Path("in.csv.bak").read_text() == "topic,my notes\nt,n\n"


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.xlsx", "out.parquet"])
@pytest.mark.parametrize("status", ["succeeded", "refused"])
def test_last_nights_export_is_just_replaced(done, name, status):
    done.export(name, status=status)
    done.submit([{"prompt": "q"}], batch="tonight")
    done.export(name, "tonight")
    assert not list(Path().glob("*.bak"))


def test_a_date_in_the_name_is_filled_in_and_no_other_word_is_taken_literally(done):
    done.export("out-{date}.csv")
    assert len(list(Path().glob("out-2???-??-??.csv"))) == 1
    with pytest.raises(UsageError, match=r"not \{month\}"):
        done.export("out-{month}.csv")
