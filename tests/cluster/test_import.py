"""`trimtab import`, from the real Nomad. The steps are in support/import_tour.py."""

import json

import pytest

from tests.support.import_tour import POLICIES, SECRET, WEB
from tests.support.nomad_peer import run_isolated


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    return json.loads(run_isolated("tests.support.import_tour", tmp_path_factory.mktemp("import")))


def report(run, field="Result"):
    return {item["Name"]: item[field] for item in json.loads(run["out"])}


def test_each_thing_is_copied_or_accounted_for(seen):
    assert report(seen["first"]) == {
        "default": "same",
        "shop": "created",
        "locked": "refused",
        "read": "created",
        "web-keys": "created",
        "no-gpus": "refused",
        "anonymous": "skipped",
        "nomad/jobs/web": "created",
        "leader": "refused",
        "web": "created",
        "logs#1?": "created",
        "backup": "created",
        "resize": "created",
        "idle": "created",
        "once": "skipped",
        "retired": "skipped",
        "jailed": "refused",
        "payroll": "refused",
    }
    assert seen["first"]["code"] == 2
    assert seen["first"]["err"] == ""
    assert set(seen["first"]["contents"]) - set(seen["empty"]) == {
        "namespace shop",
        "policy read",
        "policy web-keys",
        "variable shop/nomad/jobs/web",
        "job shop/web",
        *(f"job default/{name}" for name in ("logs#1?", "backup", "resize", "idle")),
    }


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("jailed", 'task "main": trimtab does not support the driver "qemu"'),
        ("locked", "does not enforce a namespace's Capabilities"),
        ("payroll", "its namespace does not exist in trimtab"),
        ("no-gpus", "cannot deny a node pool"),
        ("anonymous", "callers with no token"),
        ("leader", "no variable locks"),
        ("once", "a second time"),
        ("backup", "launches in both clusters"),
        ("web", "left out: the constraints on ${attr.consul.version}"),
    ],
)
def test_the_report_says_why(seen, name, words):
    assert words in "\n".join(report(seen["first"], "Notes")[name])
    assert words in seen["for people"]["out"]


def test_a_dry_run_predicts_the_import_and_writes_nothing(seen):
    assert seen["dry run"]["out"] == seen["first"]["out"]
    assert seen["dry run"]["code"] == 2
    assert seen["dry run"]["contents"] == seen["empty"]
    summary = "Dry run, nothing was written: 9 created, 1 same, 3 skipped, 5 refused\n"
    assert seen["for people"]["out"].endswith(summary)


def test_jobs_can_be_copied_one_at_a_time_with_all_else(seen):
    kinds = report(seen["first"], "Kind")
    others = {name for name, kind in kinds.items() if kind != "job"}
    assert report(seen["no jobs"]).keys() == others
    assert report(seen["one job"]).keys() == others | {"web"}


def test_an_id_that_names_no_job_or_several_copies_nothing(seen):
    missing, ambiguous = seen["no such job"], seen["two such jobs"]
    assert (missing["code"], missing["contents"]) == (1, seen["empty"])
    assert 'no job "wbe"' in missing["err"]
    assert (ambiguous["code"], ambiguous["contents"]) == (1, seen["unlocked"]["contents"])
    assert '"web": default, shop. Give -namespace' in ambiguous["err"]


def test_a_copied_job_is_the_one_in_its_file(seen):
    copied = seen["copied"]
    assert copied["plan"]["Diff"]["Type"] == "None"
    assert not copied["plan"]["FailedTGAllocs"]
    assert copied["source"] == WEB
    assert "unknown key" not in seen["first"]["out"]


def test_namespaces_and_variables_arrive_whole_and_no_secret_is_printed(seen):
    namespace = seen["copied"]["namespace"]
    assert (namespace["Description"], namespace["Meta"]) == ("Sales", {"a": "b"})
    assert seen["copied"]["password"] == SECRET
    printed = [run["out"] + run["err"] for run in seen.values() if "out" in run]
    assert SECRET not in "".join(printed)


def test_a_policy_keeps_its_rules_and_its_job(seen):
    read, bound = seen["copied"]["policies"].values()
    assert (read["Rules"], read["Description"]) == (POLICIES["read"]["Rules"], "Look")
    assert bound["JobACL"] == POLICIES["web-keys"]["JobACL"] | {"Task": ""}


def test_system_jobs_are_registered_first(seen):
    jobs = {name: index for name, index in seen["first"]["contents"].items() if "job " in name}
    assert min(jobs, key=jobs.get) == "job default/logs#1?"


def test_a_second_import_changes_nothing(seen):
    assert set(report(seen["again"]).values()) == {"same", "skipped", "refused"}
    assert seen["again"]["contents"] == seen["first"]["contents"]


def test_changes_made_here_are_kept_unless_told_otherwise(seen):
    changed, overwrite = seen["changed"], seen["overwrite"]
    same = {"shop": "same", "web-keys": "same"}
    assert report(changed) == same | {"nomad/jobs/web": "differs", "web": "differs"}
    assert (changed["code"], changed["password"]) == (2, "newer")
    assert report(overwrite) == same | {"nomad/jobs/web": "replaced", "web": "replaced"}
    assert (overwrite["code"], overwrite["password"]) == (0, SECRET)
    assert overwrite["job"]["TaskGroups"][0]["Count"] == 2


def test_a_restricted_namespace_is_filled_once_the_operator_has_made_it(seen):
    assert report(seen["unlocked"]) == {"locked": "skipped", "payroll": "created"}
    assert seen["unlocked"]["code"] == 0


def test_nomad_is_never_written_to_even_when_nomad_addr_names_it(seen):
    assert seen["to nomad"]["code"] == 1
    assert "is not a trimtab server" in seen["to nomad"]["err"]
    assert seen["nomad after"] == seen["nomad before"]


def test_nomad_gets_only_its_own_token(seen):
    assert seen["no token"]["code"] == 1
    assert "Check -from-token" in seen["no token"]["err"]
    assert seen["no token"]["contents"] == seen["empty"]


def test_a_token_that_may_not_see_everything_gets_a_warning(seen):
    assert "variable" not in seen["reader"]["out"]  # Nomad hides them, and says nothing
    assert "not a management token" in seen["reader"]["err"]
