"""Each result against its target, as a table."""

from typing import NamedTuple

from tests.benchmarks import load_targets, use_targets, web_page


class Row(NamedTuple):
    work: str
    nomad: str
    trimtab: str
    outcome: str
    target: str
    met: bool


def table(nomad, trimtab):
    """A row whose scenarios were not run is left out."""
    lines = ["| Work | Nomad | trimtab | Outcome | Target | Met |", "|---" * 6 + "|"]
    for make in (
        load_targets.rows(nomad, trimtab)
        + use_targets.rows(trimtab)
        + _rows(nomad, trimtab)
        + web_page.rows(trimtab)
    ):
        try:
            *cells, met = make()
        except KeyError:
            continue
        lines.append(f"| {' | '.join(cells)} | {'yes' if met else 'no'} |")
    return "\n".join(lines)


def _rows(nomad, trimtab):
    def less(work, scenario, key, unit, times):
        theirs, ours = nomad[scenario][key], trimtab[scenario][key]
        outcome, target = f"{theirs / ours:.1f} times less", f"{times} times less"
        met = theirs / ours >= times
        return Row(work, _shown(theirs, unit), _shown(ours, unit), outcome, target, met)

    def within(work, ours, unit, base, base_name, times):
        outcome, target = f"{ours / base:.2f} times {base_name}", f"at most {times:g}"
        return Row(work, "", _shown(ours, unit), outcome, target, ours <= times * base)

    def cpu(scenario):
        return trimtab[scenario]["cpu_s"]

    def rate():
        theirs, ours = nomad["W5"], trimtab["W5"]
        times = (ours["placed"] / ours["cpu_s"]) / (theirs["placed"] / theirs["cpu_s"])
        work, outcome = "W5: 5,000 nodes, 100,000 allocations", f"{times:.1f} times the rate"
        return Row(work, _placed(theirs), _placed(ours), outcome, "30 times", times >= 30)

    def spread_and_affinity():
        row = within("W3: 3,000 with spread and affinity", cpu("W3"), "CPU s", cpu("W1"), "W1", 1)
        return row._replace(nomad=_placed(nomad["W3"]) if "W3" in nomad else "")

    def command():
        theirs, ours = nomad["host"]["command_ms"], trimtab["host"]["command_ms"]
        row = within("`job status`, beside `nomad version`", ours, "ms", theirs, "Nomad's", 3)
        return row._replace(nomad=_shown(theirs, "ms"))

    def scrape():
        ours = trimtab["tasks"]["scrape_500_ms"]
        return within("A scrape of an agent with 500 tasks", ours, "CPU ms", 300, "300 ms", 1)

    def task_restart():
        many, few = trimtab["tasks"]["restart_500_ms"], trimtab["tasks"]["restart_50_ms"]
        return within("Restarting one of 500 tasks", many, "CPU ms", few, "that of 50", 1.1)

    def reported(work, scenario):
        memory = f"{_shown(trimtab[scenario]['peak_mib'], 'MiB')} at the most"
        return Row(work, "", _placed(trimtab[scenario]), memory, "reported", True)

    def meanwhile():
        result = trimtab["growth"]
        reads = f"p99 {result['read_p99_ms']:.0f} ms, longest {result['read_max_ms']:.0f} ms"
        down = result["marked_down"]
        return Row("Small reads meanwhile", "", reads, f"{down} nodes down", "none", not down)

    def quality():
        result = trimtab["quality"]
        share, times = result["optimal_share"], result["moves"] / result["fewest_moves"]
        ours, outcome = f"{share:.1%} optimal", f"{times:.2f} times the fewest moves"
        work, met = f"Rebalancing {result['clusters']} clusters", share >= 0.95 and times <= 1.1
        return Row(work, "", ours, outcome, "95%, and 1.1", met)

    def dns_rate():
        rate, work = trimtab["dns"]["per_cpu_s"], "DNS answers"
        cookie, new = trimtab["dns"]["cookie_per_cpu_s"], trimtab["dns"]["new_per_cpu_s"]
        outcome = f"{cookie:,.0f} with new cookies; {new:,.0f} if no name is repeated"
        return Row(work, "", _shown(rate, "a CPU second"), outcome, "10,000", rate >= 10_000)

    def dns_change():
        median, slowest = trimtab["dns"]["change_ms"], trimtab["dns"]["slowest_change_ms"]
        work, outcome = "A stop, until DNS shows it", f"at most {_shown(slowest, 'ms')}"
        return Row(work, "", _shown(median, "ms"), outcome, "1 s", slowest <= 1000)

    def against_w5(work, scenario, key, times):
        return within(work, trimtab[scenario][key], "CPU s", cpu("W5"), "W5", times)

    def million_memory():
        peak = trimtab["million"]["peak_mib"]
        return within("Its peak memory", peak, "MiB", 1024, "1 GiB", 3)

    def small():
        much, little = trimtab["small"]["much_ms"], trimtab["small"]["little_ms"]
        work = "One small job among 100,000 allocations"
        return within(work, much, "CPU ms", little, "that among 1,000", 1.25)

    return [
        lambda: less("W1: 1,000 nodes, one job of 10,000", "W1", "cpu_s", "CPU s", 30),
        lambda: less("W2: 1,000 nodes, 1,000 jobs of 10", "W2", "cpu_s", "CPU s", 10),
        spread_and_affinity,
        lambda: less("W4: a system job on 1,000 nodes", "W4", "cpu_s", "CPU s", 10),
        rate,
        lambda: less("W5's peak memory", "W5", "peak_mib", "MiB", 8),
        lambda: less("Restart after W5", "W5", "restart_s", "s", 5),
        lambda: less("An agent and its helpers, 20 tasks", "host", "busy_agent_mib", "MiB", 15),
        lambda: less("An idle server", "host", "idle_server_mib", "MiB", 1),
        lambda: less("An idle agent", "host", "idle_agent_mib", "MiB", 1),
        lambda: less("Submit until the process runs", "host", "start_ms", "ms", 3),
        lambda: less("Submit until the process runs, with exec", "exec", "start_ms", "ms", 5),
        lambda: less("Submit until the process runs, with Docker", "docker", "start_ms", "ms", 1),
        lambda: less("An agent and its helpers, 100 exec tasks", "exec", "agent_mib", "MiB", 10),
        lambda: less("An agent and its helpers, 100 containers", "docker", "agent_mib", "MiB", 10),
        scrape,
        task_restart,
        command,
        lambda: against_w5("1,000,000 allocations on 5,000 nodes", "million", "cpu_s", 12),
        million_memory,
        lambda: reported("W5 until all are reported healthy", "growth"),
        lambda: reported("W1 with ports and a service, until healthy", "services"),
        lambda: against_w5("Planning after 500 nodes join W5", "growth", "plan_cpu_s", 1),
        lambda: against_w5("A pass over W5 at rest", "growth", "rest_cpu_s", 0.05),
        meanwhile,
        small,
        quality,
        dns_rate,
        dns_change,
    ]


def _shown(value, unit):
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _placed(result):
    return f"{result['placed']:,} in {_shown(result['cpu_s'], 'CPU s')}"
