"""Runs a whole schedule's kernels with no return to Python between them."""

from __future__ import annotations

from typing import NamedTuple

from oarlock.backends.cpu.native.emitter import WORD, Emitter, Variable


class Run(NamedTuple):
    """The addresses of the schedule's arrays follow it. The first is where its jobs go."""

    image: int  # Every launch's job, which each run copies.
    image_words: int
    patches: int  # Pairs: a word of the image, and the array whose address to add to it.
    patch_count: int
    launches: int
    run_on_team: int
    threads: int
    launch_count: int


class Launch(NamedTuple):
    kernel: int
    job_offset: int
    is_shared: int


def run(k: Emitter) -> None:
    """It stops early if a kernel sets the image's first word."""
    job = k.record(Run, k.arguments)
    arrays = k.arguments + len(job) * WORD
    jobs = k.word(arrays)
    with k.each(0, job.image_words) as at:
        k.set_word(jobs, at, k.word(job.image, at))
    with k.each(0, job.patch_count * 2, 2) as at:
        word = k.word(job.patches, at)
        k.set_word(jobs, word, k.word(jobs, word) + k.word(arrays, k.word(job.patches, at + 1)))

    index = Variable(k.integer(0))
    with k.loop(lambda: k.builder.and_(index.get() < job.launch_count, k.word(jobs).eq(0))):
        launch = k.record(Launch, job.launches + index.get() * (len(Launch._fields) * WORD))
        is_shared = k.integer(1) < job.threads * launch.is_shared
        with k.builder.if_else(is_shared) as (on_team, alone):
            with on_team:
                k.call(job.run_on_team, launch.kernel, jobs + launch.job_offset, job.threads, 0)
            with alone:
                k.call(launch.kernel, jobs + launch.job_offset)
        index.set(index.get() + 1)
