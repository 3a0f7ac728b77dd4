"""Read and clean all the files, on every core, whatever any one of them does to its parser."""

import os
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ablatory.corpus.discover import Source
from ablatory.corpus.extraction import Extract, extract
from ablatory.corpus.readers.base import MB, ReadOptions
from ablatory.corpus.readers.text import COMPRESSED
from ablatory.corpus.workers import WorkerLostError, Workers, core_count, map_in_threads

TIMEOUT_SECONDS = 60.0  # for one file, plus:
TIMEOUT_SECONDS_PER_MB = 10.0
SHARE_BYTES = 16 * MB
_NOT_WORTH_A_PROCESS = 2 * MB

Advance = Callable[[float], None]  # takes the fraction of a step that is done


class _Job(NamedTuple):
    source: Source
    size: int
    share: int
    shares: int


def gather(
    sources: list[Source], options: ReadOptions, scratch: Path, advance: Advance
) -> Iterator[Extract]:
    """One extract per source, in order."""
    jobs = [job for source in sources for job in _jobs(source)]
    total = sum(job.size for job in jobs)

    def run(job: _Job) -> Extract:
        path, format = job.source.path, job.source.format
        if not format:
            return Extract(problem=_unknown_format(path))
        if problem := _obstacle(path):
            return Extract(problem=problem)
        arguments = path, format, options, scratch, job.share, job.shares
        if not format.native and total <= _NOT_WORTH_A_PROCESS:
            return extract(*arguments)
        timeout = TIMEOUT_SECONDS + TIMEOUT_SECONDS_PER_MB * job.size * job.shares / MB
        try:
            return workers.call(extract, *arguments, timeout=timeout)
        except WorkerLostError as fate:
            problem = f"the {format.name} reader {fate}. Export it again, or save it as text."
            return Extract(problem=problem, retry=True)

    with Workers() as workers:
        done = 0
        results = zip(jobs, map_in_threads(run, jobs, ahead=256), strict=True)
        for _, group in groupby(results, lambda pair: pair[0].source):
            shares = []
            for job, share in group:
                shares.append(share)
                advance((done := done + job.size) / max(total, 1))
            result = reduce(_combine, shares)
            if not result.problem and not result.batches:
                result.problem = "empty, or nothing in it is text. Leave it out, or try --raw."
            yield result


def _jobs(source: Source) -> list[_Job]:
    size = source.path.stat().st_size if source.format and not _obstacle(source.path) else 0
    streamed = source.format and source.format.streamed
    shares = min(size // SHARE_BYTES + 1, core_count()) if streamed else 1
    return [_Job(source, size // shares, share, shares) for share in range(shares)]


def _unknown_format(path: Path) -> str:
    if path.is_dir():
        return "the scripts and pictures of a saved web page. To read them, name the folder itself."
    if path.suffix.lower() in COMPRESSED:
        return "compressed, and not text or records by its name. Unpack it first."
    kind = f"{path.suffix.lower()} is not a known format" if path.suffix else "it has no extension"
    return f"{kind}. If it is plain text, name the file itself; otherwise convert it."


def _obstacle(path: Path) -> str | None:
    if os.path.isdir(path):  # noqa: PTH112 (a book that is kept unzipped)
        return None
    if not os.path.isfile(path):  # noqa: PTH113 (Path's raises on some broken links)
        return "not a regular file, or a broken link. Save its text to a file."
    if not os.access(path, os.R_OK):
        return "no permission to read it. Change its permissions."
    return None if path.stat().st_size else "empty. Download or export it again."


def _combine(one: Extract, other: Extract) -> Extract:
    if one.problem or other.problem:
        return one if one.problem else other
    batches = sorted(one.batches + other.batches, key=lambda batch: batch.index)
    return Extract(batches, one.encoding, one.removed + other.removed)
