from tests.unit.jobspec.samples import checked
from trimtab_shared.jobspec import diff_jobs


def lines(diff, path=""):
    for field in diff["Fields"] or ():
        yield f"{field['Type']} {path}{field['Name']}: {field['Old']} > {field['New']}"
    for key in ("Objects", "TaskGroups", "Tasks"):
        for child in diff.get(key) or ():
            yield from lines(child, f"{path}{child['Name']}/")


def changes(old, new, contextual=False):
    return list(lines(diff_jobs(checked(**old).job, checked(**new).job, contextual)))


def test_equal_jobs_do_not_differ():
    diff = diff_jobs(checked().job, checked().job)
    assert (diff["Type"], diff["ID"], diff["TaskGroups"][0]["Type"]) == ("None", "j", "None")
    assert list(lines(diff)) == []


def test_a_new_job_is_added_and_a_removed_one_deleted():
    job = checked().job
    assert {line.split()[0] for line in lines(diff_jobs(None, job))} == {"Added"}
    assert {line.split()[0] for line in lines(diff_jobs(job, None))} == {"Deleted"}


def test_each_change_shows_at_its_level():
    old = {"group": 'service { name = "s"; tags = ["a", "b"] }', "task": "env { A = 1 }"}
    new = {
        "job": 'datacenters = ["eu"]',
        "group": 'count = 2; service { name = "s"; tags = ["b", "c"] }',
        "task": "resources { cpu = 5 }",
        "config": 'args = ["-v"]',
    }
    assert changes(old, new) == [
        "Deleted Datacenters/Datacenters: * > ",
        "Added Datacenters/Datacenters:  > eu",
        "Edited g/Count: 1 > 2",
        "Deleted g/Service/Tags/Tags: a > ",
        "Added g/Service/Tags/Tags:  > c",
        "Deleted g/t/Env[A]: 1 > ",
        "Added g/t/Config/args[0]:  > -v",
        "Edited g/t/Resources/CPU: 100 > 5",
    ]


def test_context_adds_the_unchanged_fields_of_a_changed_object():
    found = changes({}, {"task": "resources { cpu = 5 }"}, contextual=True)
    assert "None g/t/Resources/MemoryMB: 300 > 300" in found
    assert all("/Resources/" in line for line in found)
