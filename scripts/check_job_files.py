"""Compare trimtab's reading of job files with Nomad's.

    python scripts/check_job_files.py [--verbose] FOLDER

FOLDER holds, at any depth, NAME.nomad.hcl with NAME.json (what `nomad job run -output` prints for
it) and perhaps NAME.vars; and perhaps expressions.json, a list of {name, source, meta_x}.
Nothing is run. The exit code is 1 if any reading differs.
"""

import argparse
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trimtab_shared.hcl import HclError
from trimtab_shared.jobspec import JobError, JobFile, read_job

SUFFIX = ".nomad.hcl"
ABSENT = "(absent)"


def differences(ours: Any, theirs: Any, path: str = "Job") -> Iterator[str]:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in sorted(ours | theirs):
            yield from differences(ours.get(key, ABSENT), theirs.get(key, ABSENT), f"{path}.{key}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for index, (left, right) in enumerate(zip(ours, theirs, strict=True)):
            yield from differences(left, right, f"{path}[{index}]")
    elif ours != theirs or isinstance(ours, bool) != isinstance(theirs, bool):
        yield f"{path}: {ours!r:.200} here, {theirs!r:.200} in Nomad"


def sibling(path: Path, suffix: str) -> Path:
    return path.with_name(path.name.removesuffix(SUFFIX) + suffix)


def read(path: Path) -> JobFile:
    variables = sibling(path, ".vars")
    var_files = [(str(variables), variables.read_bytes())] if variables.exists() else []
    return read_job(path.read_bytes(), str(path), var_files=var_files, base_dir=path.parent)


def check_files(folder: Path, verbose: bool) -> bool:
    paths = sorted(folder.rglob(f"*{SUFFIX}"))
    matching = valid = 0
    causes: Counter[str] = Counter()
    for path in paths:
        try:
            file = read(path)
            expected = json.loads(sibling(path, ".json").read_bytes())["Job"]
            found = list(differences(file.document, expected))
            matching += not found
            for line in found:
                print(f"{path}: {line}")
            file.check()
            valid += 1
        except HclError as error:
            print(error)
        except JobError as error:
            causes.update({problem.rpartition(": ")[2] for problem in error.problems})
            if verbose:
                print(error)
    print(f"{matching} of {len(paths)} files match, and {valid} validate. Files refused, by cause:")
    for cause, count in causes.most_common():
        print(f"{count:5} {cause}")
    return 0 < matching == len(paths)


def check_expressions(path: Path) -> bool:
    cases = json.loads(path.read_bytes())
    matching = 0
    for case in cases:
        try:
            value = read_job(case["source"], case["name"]).document["Meta"]["x"]
        except HclError:
            value = None
        matching += value == case["meta_x"]
        for line in differences(value, case["meta_x"], case["name"]):
            print(line)
    print(f"{matching} of {len(cases)} expressions match.")
    return matching == len(cases)


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare readings of job files with Nomad's.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--verbose", action="store_true", help="print each refusal")
    arguments = parser.parse_args()
    results = [check_files(arguments.folder, arguments.verbose)]
    results += map(check_expressions, arguments.folder.glob("expressions.json"))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
