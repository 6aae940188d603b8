"""Days of jobs' use from Google's 2011 trace, or a generated look-alike."""

import csv
import gzip
from collections import defaultdict
from typing import NamedTuple

import numpy as np

USE_FILE = "google-2011-usage.csv.gz"
SAMPLES, SAMPLE_SECONDS = 288, 300


class Day(NamedTuple):
    job: str
    cpu: np.ndarray  # percentages, one for each sample
    memory: np.ndarray


def read_days(directory):
    """The days of each job follow each other in order."""
    rows = defaultdict(list)
    with gzip.open(directory / USE_FILE, "rt", newline="") as file:
        for row in csv.DictReader(file):
            percentages = float(row["cpu_percent"]), float(row["memory_percent"])
            rows[row["job"], int(row["day"])].append(percentages)
    return [Day(job, *np.array(samples).T) for (job, _), samples in sorted(rows.items())]


def look_alike_days():
    """Jobs of four days each, with a daily cycle and noise."""
    random, days = np.random.default_rng(0), []
    time = np.linspace(0, 2 * np.pi, SAMPLES)
    for job in range(193):
        (cpu, memory), phase = random.uniform(5, 45, 2), random.uniform(0, 2 * np.pi)
        for _ in range(4):
            cycle = 1 + 0.4 * np.sin(time + phase) + random.normal(0, 0.1, SAMPLES)
            drift = random.normal(1, 0.04) + random.normal(0, 0.02, SAMPLES)
            days.append(Day(f"job-{job}", (cpu * cycle).clip(0), memory * drift))
    return days
