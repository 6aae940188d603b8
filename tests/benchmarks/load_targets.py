"""The results under load against their targets. Each row is a function that gives its cells."""

from functools import partial

TITLES = {
    "trace": "The whole trace",
    "overfull": "The trace on a third of its nodes",
    "jobs-first": "The trace's jobs first, then its nodes",
    "queue": "A long queue",
    "pass": "10,000 jobs of 2",
    "queries": "500 blocking queries",
    "streams": "500 event streams",
    "postgres": "A long queue on two PostgreSQL servers",
}
# CPU ms for a write in release a458d42, rounded down, on the machine of docs/performance.md.
RELEASE_WRITE_MS = {"queries": 2_800, "streams": 100}
# Liveness is judged once a second, and the probe looks four times a second.
DOWN_MARGIN = 2


def rows(nomad, trimtab):
    def beside(name, show):
        """The cells of both products. Nomad's is empty where it was not run."""
        return show(nomad[name]) if name in nomad else "", show(trimtab[name])

    def less(title, key, show, times):
        theirs, ours = nomad["trace"], trimtab["trace"]
        ratio = theirs[key] / ours[key]
        outcome = "at least " * (not _is_done(theirs)) + f"{ratio:.1f} times less"
        cells = (*beside("trace", show), outcome, f"{times} times less")
        return title, *cells, ratio >= times and _is_done(ours)

    def rest(name):
        ours = trimtab[name]
        target = "all taken; at rest; none could evict"
        outcome = f"{ours['moves']:,} moves, {ours['evictions']:,} evictions"
        met = _is_done(ours) and not ours["could_evict"]
        return f"{TITLES[name]}: its end", *beside(name, _end), outcome, target, met

    def twice(name):
        ratio = trimtab[name]["cpu_s"] / trimtab["trace"]["cpu_s"]
        cells = (*beside(name, _cpu), f"{ratio:.2f} times the whole trace", "at most 2")
        return f"{TITLES[name]}: CPU", *cells, ratio <= 2 and _is_done(trimtab[name])

    def batch_end():
        ours = trimtab["queue"]
        short, long = ours["short_ms"], ours["long_ms"]
        met = max(short, long) < 20 and long <= 2 * short and ours["complete"]
        outcome, target = f"{long / short:.2f} times as much", "under 20 ms; at most 2"
        return "One batch run ends", *beside("queue", _ends), outcome, target, met

    def pass_at_rest():
        ours = trimtab["pass"]
        cpu, outcome = ours["pass_cpu_s"], f"{ours['moves_at_rest']} moves planned"
        met = cpu <= 0.5 and _is_done(ours)
        return f"{TITLES['pass']}: a pass at rest", "", f"{cpu:.3f} CPU s", outcome, "0.5 s", met

    def first_move():
        ours = trimtab["pass"]
        late, title = ours["first_move_s"], f"{TITLES['pass']}: 10% more nodes"
        outcome = "the first move" if ours["moved"] else "no move"
        return (
            title,
            "",
            f"{late:.1f} s after `settle`",
            outcome,
            "5 s",
            ours["moved"] and late <= 5,
        )

    def write(name):
        ours = trimtab[name]
        share = ours["write_ms"] / RELEASE_WRITE_MS[name]
        cells = beside(name, lambda result: f"{result['write_ms']:.1f} CPU ms")
        title = f"A write with {ours['readers']} {name}, among {ours['jobs']:,} jobs"
        return title, *cells, f"{share:.3f} of the release's", "under 0.1", share < 0.1

    def takeovers():
        ours = trimtab["postgres/probed"]
        cell, count = f"{ours['queued']:,} queued, {ours['ended']} ended", ours["takeovers"]
        met = not count and ours["complete"]
        return TITLES["postgres"], "", cell, f"{count} takeovers", "none", met

    def tenfold(name):
        full, tenth = trimtab[name], trimtab[f"{name}/tenth"]
        ratio, cell = full["cpu_s"] / tenth["cpu_s"], f"{_cpu(full)}; a tenth: {_cpu(tenth)}"
        met = ratio <= 13 and _is_done(full) and _is_done(tenth)
        return f"{TITLES[name]}: scaling", "", cell, f"{ratio:.1f} times", "at most 13", met

    def reads(name):
        ours = trimtab[f"{name}/probed"]
        p99, longest = ours["read_p99_ms"], ours["read_max_ms"]
        failed = ours["reads_failed"] + ours["questions_failed"]
        cells = (f"p99 {p99:.0f} ms, longest {longest:.0f} ms", f"{failed} requests failed")
        met = p99 < 50 and longest <= 250 and not failed
        return f"{TITLES[name]}: small reads", "", *cells, "50 ms; 250 ms", met

    def liveness(name):
        ours = trimtab[f"{name}/probed"]
        late, wrong = ours["down_late_s"], ours["healthy_down"]
        cells = (f"down {late:+.1f} s from when due", f"{wrong} healthy nodes down")
        met = late <= DOWN_MARGIN and not wrong
        return f"{TITLES[name]}: dead nodes", "", *cells, f"+{DOWN_MARGIN} s; none", met

    return [
        partial(less, "The whole trace: CPU", "cpu_s", _cpu, 5),
        partial(less, "The whole trace: peak memory", "peak_mib", _memory, 4),
        *(partial(twice, name) for name in ("overfull", "jobs-first")),
        *(partial(rest, name) for name in ("trace", "overfull", "jobs-first")),
        batch_end,
        pass_at_rest,
        first_move,
        *(partial(write, name) for name in RELEASE_WRITE_MS),
        takeovers,
        *(partial(row, name) for row in (tenfold, reads, liveness) for name in TITLES),
    ]


def _is_done(result):
    """Whether the run finished. A figure from a run that was cut short meets no target."""
    all_taken = result.get("taken", result.get("jobs")) == result.get("jobs")
    return all_taken and result.get("at_rest", True) and result.get("complete", True)


def _cpu(result):
    return f"{result['cpu_s']:.2f} CPU s" + ", unfinished" * (not _is_done(result))


def _memory(result):
    return f"{result['peak_mib']:,.0f} MiB"


def _end(result):
    rest = f"{'at rest' if result['at_rest'] else 'not at rest'} after {result['rest_s']:.0f} s"
    return (
        f"{result['taken']:,} of {result['jobs']:,} taken; {rest}; {result['running']:,} run, "
        f"{result['waiting']:,} wait, {result['could_evict']:,} could evict"
    )


def _ends(result):
    return "; ".join(
        f"{result[f'{queue}_ms']:.1f} CPU ms with {result[f'{queue}_queued']:,} queued"
        for queue in ("short", "long")
    )
