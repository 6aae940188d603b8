"""Fuzz one target with atheris. Inputs that show a fault are saved in the directory."""

import argparse
import os
import resource
import sys
import time
import traceback
from pathlib import Path

import atheris

MEMORY_BYTES = 2 << 30  # of address space: beyond it an allocation raises MemoryError
SLOW_CPU_SECONDS = 5  # for one input, with the instrumentation
HUNG_SECONDS = 120
INPUT_BYTES = 8192
# Instrumented code is too slow for the real limit, which has a test of its own.
TEMPLATE_STEPS = 10_000


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", help="hcl, filters, templates, link or archives")
    parser.add_argument("directory", type=Path, help="for the corpus and the findings")
    parser.add_argument("--seconds", type=float, default=40, help="of CPU time; default: 40")
    arguments = parser.parse_args()

    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each thread would take address space
    modules = ["trimtab_shared", "trimtab_agent", "trimtab_server", "tarfile", "zipfile"]
    with atheris.instrument_imports(include=modules):
        import trimtab_shared.hcl.functions
        import trimtab_shared.jobspec.reader
        import trimtab_shared.jobspec.rules.job  # noqa: F401
        from tests.fuzz.targets import TARGETS
        from trimtab_agent.templates.language import rendering
    rendering.MAX_STEPS = TEMPLATE_STEPS
    target, corpus = TARGETS[arguments.target], arguments.directory / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)

    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    flags = [f"-timeout={HUNG_SECONDS}", f"-max_len={INPUT_BYTES}", "-verbosity=0"]
    flags.append(f"-artifact_prefix={arguments.directory}/")
    atheris.Setup(
        [sys.argv[0], *flags, str(corpus)],
        _recording(target.run, arguments.directory, arguments.seconds),
    )
    atheris.Fuzz()


def _recording(run, directory, seconds):
    """Go on after a fault, saving one input for each place, and exit when the time is spent."""
    end, places, count = time.process_time() + seconds, set(), 0

    def record(place, data, details):
        if place not in places:
            places.add(place)
            path = directory / f"finding-{len(places)}"
            path.write_bytes(data)
            print(f"{path}: {data[:300]!r}\n{details}", flush=True)

    def try_input(data):
        nonlocal count
        count += 1
        start = time.process_time()
        try:
            run(data)
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            record((last.filename, last.lineno), data, traceback.format_exc(limit=-6))
        now = time.process_time()
        if now - start > SLOW_CPU_SECONDS:
            record(data, data, f"It took {now - start:.0f} s.")
        if now > end:  # libFuzzer's own limit is by the clock, which a busy machine would spend
            print(f"{count} inputs, {len(places)} findings", flush=True)
            os._exit(1 if places else 0)

    return try_input


if __name__ == "__main__":
    main()
