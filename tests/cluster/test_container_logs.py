"""A container's logs, while its agent is killed."""

from tests.support import wait_for
from tests.support.jobs import NO_RESTART, shell_job
from tests.support.tasks import NO_RESCHEDULE, alloc_dir, events, logs

ONCE = NO_RESTART + NO_RESCHEDULE
COUNT = (
    "n=0; until [ -e /local/enough ]; do seq $((n + 1)) $((n += 200)); sleep 0.02; done; "
    "echo end $n"
)


def test_each_line_is_kept_once_and_a_gap_is_an_event(cluster, busybox):
    cluster.add_server()
    agent = cluster.add_agent()
    small = 'logging {\n config {\n max-size = "20k"\n max-file = "2"\n }\n }'
    burst = (
        "echo first; until [ -e /local/enough ]; do sleep 0.02; done; seq 5000; rm /local/enough"
    )
    parts = {"image": busybox, "type": "batch", "group": ONCE}
    cluster.submit(shell_job("whole", COUNT, **parts))
    cluster.submit(shell_job("gap", burst, config=small, **parts))
    (whole,), (gap,) = cluster.wait_running("whole"), cluster.wait_running("gap")
    wait_for(lambda: logs(cluster, gap) and logs(cluster, whole))
    file = alloc_dir(cluster, whole) / "alloc/logs/main.stdout.0"
    flags = [alloc_dir(cluster, alloc) / "main/local/enough" for alloc in (whole, gap)]
    for is_last in (False, True):
        size = file.stat().st_size
        wait_for(lambda size=size: file.stat().st_size > size)
        agent.kill()
        if is_last:
            for flag in flags:
                flag.touch()
            wait_for(lambda: not flags[1].exists())
        cluster.start(agent)
    wait_for(lambda: all(cluster.allocations(job, "complete") for job in ("whole", "gap")))
    *numbers, _, last = logs(cluster, whole).split()
    assert list(map(int, numbers)) == list(range(1, int(last) + 1))
    assert events(cluster, whole, "Logs Dropped") == []
    assert len(events(cluster, gap, "Logs Dropped")) == 1


def test_the_local_log_driver_keeps_the_end_of_a_long_line(cluster, busybox):
    cluster.add_server(client=True)
    sizes = (40_000, 16_384, 5)
    script = "".join(f"head -c {size} /dev/zero | tr '\\0' x; echo; " for size in sizes)
    config = 'logging { type = "local" }'
    cluster.submit(shell_job("long", script, image=busybox, type="batch", config=config))
    (alloc,) = wait_for(lambda: cluster.allocations("long", "complete"))
    assert logs(cluster, alloc) == "".join("x" * size + "\n" for size in sizes)
