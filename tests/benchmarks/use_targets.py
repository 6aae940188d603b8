"""The results on measured use against their targets."""


def rows(trimtab):
    def hot_nodes():
        ours = trimtab["hot"]
        before, after = ours["overloaded_percent_before"], ours["overloaded_percent"]
        moves = ours["moves"] / ours["allocations"]
        times = f"{before / after:.1f} times fewer" if after else "none left"
        cell, outcome = f"{after:.3f}%, from {before:.2f}%", f"{times}; {moves:.2f} moves each"
        met = 30 * after <= before and moves <= 0.2
        return "Overloaded node-samples", "", cell, outcome, "30 times; 0.2 moves", met

    def advice():
        ours = trimtab["advice"]
        keys = "slack_percent", "passed_percent"
        own, rule = (
            "{:.1f}% slack, passed on {:.1f}%".format(*(ours[prefix + key] for key in keys))
            for prefix in ("", "rule_")
        )
        met = all(ours[key] <= ours[f"rule_{key}"] for key in keys)
        title = f"Advised memory, on {ours['days']} days"
        return title, "", own, f"the peak plus 15%: {rule}", "no more of either", met

    def server():
        ours = trimtab["use"]
        cores, mib = (ours[f"{key}_with"] - ours[f"{key}_without"] for key in ("cores", "mib"))
        title = f"Use from {ours['nodes']:,} nodes and {ours['measured']:,} allocations"
        met = cores < 0.25 and mib < 300 and ours["measured"] == ours["allocations"]
        return title, "", f"{cores:.2f} cores", f"{mib:.0f} MiB more", "0.25 cores; 300 MiB", met

    def reads():
        ours = trimtab["use"]
        own, without = (
            f"p99 {ours[f'read_p99_ms_{run}']:.0f} ms, longest {ours[f'read_max_ms_{run}']:.0f} ms"
            for run in ("with", "without")
        )
        met = ours["read_p99_ms_with"] < 50 and ours["read_max_ms_with"] <= 250
        met &= not ours["reads_failed_with"]
        return "Small reads meanwhile", "", own, f"without use: {without}", "50 ms; 250 ms", met

    def agent():
        ours = trimtab["sampling"]
        percent = ours["percent_with"] - ours["percent_without"]
        cells = f"{percent:.2f}% of a core", f"{ours['percent_with']:.2f}% for the whole agent"
        return f"An agent's sampling of {ours['tasks']} tasks", "", *cells, "1%", percent < 1

    return [hot_nodes, advice, server, reads, agent]
