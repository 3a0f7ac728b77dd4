import os
import threading
import time

import psutil
import pytest

from ablatory.corpus import gather as gathering
from ablatory.corpus import workers
from ablatory.corpus.documents import read_documents
from ablatory.corpus.workers import WorkerLostError, Workers
from ablatory.data.specimens import WRITERS, library_paragraphs


def test_a_worker_that_crashes_or_hangs_is_replaced():
    with Workers() as pool:
        with pytest.raises(WorkerLostError, match="crashed"):
            pool.call(os._exit, 1)
        with pytest.raises(WorkerLostError, match="did not finish"):
            pool.call(time.sleep, 60, timeout=0.5)
        with pytest.raises(ValueError, match="wool"):
            pool.call(int, "wool")
        assert pool.call(print, "noise on standard output") is None
        assert pool.call(os.read, 0, 1, timeout=5) == b""  # requests do not come this way
        process = pool.call(os.getpid)
    assert not psutil.pid_exists(process)


def test_a_worker_that_takes_too_much_memory_is_stopped(monkeypatch):
    monkeypatch.setattr(workers, "MAX_WORKER_BYTES", 2**20)
    with Workers() as pool, pytest.raises(WorkerLostError, match="memory"):
        pool.call(time.sleep, 60)


def test_the_other_files_are_read_when_a_parser_dies(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(workers, "MAX_WORKERS", 1)
    for name in ("a.pdf", "b.pdf"):
        WRITERS["pdf"](library_paragraphs()[:50], tmp_path / name)
    before = set(psutil.Process().children())

    def kill_first_worker():
        while not (started := set(psutil.Process().children()) - before):
            time.sleep(0.002)
        started.pop().kill()

    threading.Thread(target=kill_first_worker, daemon=True).start()
    assert [source for source, _ in read_documents(tmp_path, clean=True)] == ["b.pdf"]
    assert "Skipped a.pdf: the PDF reader crashed" in capsys.readouterr().err


def test_a_large_file_shared_among_workers_keeps_its_order(tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "SHARE_BYTES", 2**20)
    monkeypatch.setattr(gathering, "core_count", lambda: 3)
    records = [f"{number} {' wool' * 2000}\n" for number in range(1000)]
    WRITERS["jsonl"](records, tmp_path / "a.jsonl")
    assert [text for _, text in read_documents(tmp_path, clean=True)] == records


def test_without_cleaning_a_text_file_is_as_it_is(tmp_path):
    text = "  o\ufb03ce  \r\n\r\n\r\nno end of line"
    (tmp_path / "a.txt").write_bytes(text.encode("utf-8-sig"))
    assert list(read_documents(tmp_path / "a.txt", clean=False)) == [("a.txt", text)]
