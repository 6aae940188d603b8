import pytest

from tests.unit.jobspec.samples import FULL, checked, job_text
from trimtab_shared.jobspec import JobError, read_job

PORT = 'network { port "http" {} };'
TIMES = 'interval = "5s"; timeout = "1s"'
BATCH = 'type = "batch";'
BRIDGE = 'network { mode = "bridge"; port "http" {} };'
VOLUME = 'volume "v" { type = "host"; source = "v" };'


def docker(config):
    return f'task "d" {{ driver = "docker"; config {{ image = "a"; {config} }} }}'


def raw_exec(more=""):
    return f'task "r" {{ driver = "raw_exec"; config {{ command = "a" }}; {more} }}'


def check(keys):
    return PORT + f'service {{ provider = "nomad"; port = "http"; check {{ {TIMES}; {keys} }} }}'


def template(keys):
    return f'template {{ data = "a"; destination = "local/a"; {keys} }}'


@pytest.mark.parametrize(
    ("level", "text", "cause"),
    [
        ("job", 'id = "a b"', "space"),
        ("job", f'id = "{"a" * 201}"', "limit of 200 bytes"),
        ("job", 'type = "daemon"', "type must be one of"),
        ("job", "priority = 101", "from 1 to 100"),
        ("job", 'meta { trimtab_move = "always" }', '"start_first"'),
        ("job", 'periodic { cron = "@daily" }', '"batch" or "sysbatch"'),
        ("job", BATCH + 'periodic { cron = "61 * * * *" }', "not a cron schedule"),
        ("job", BATCH + 'periodic { cron = "@daily"; time_zone = "../x" }', "not a time zone"),
        ("job", BATCH + 'parameterized { meta_required = ["a"]; meta_optional = ["a"] }', "both"),
        ("job", 'constraint { attribute = "a"; operator = "~"; value = "b" }', "operator must"),
        ("job", 'constraint { attribute = "a"; regexp = "(?=a)" }', "regular expression"),
        ("job", 'constraint { attribute = "a"; version = ">= x" }', "not a version"),
        ("job", 'constraint { attribute = "${NOMAD_DC}"; value = "a" }', "not a node attribute"),
        ("job", 'constraint { distinct_property = "a"; value = "0" }', "1 or more"),
        ("job", 'affinity { attribute = "a"; value = "b"; weight = 0 }', "cannot be 0"),
        ("job", 'spread { attribute = "a"; target "a" { percent = 101 } }', "more than 100"),
        ("job", 'group "g" {}', 'already a group named "g"'),
        ("group", "count = 100001", "from 0 to 100,000"),
        ("group", "count = 9; scaling { min = 1; max = 5 }", "must lie between"),
        ("group", "scaling {}", "max is required"),
        ("group", "update { auto_promote = true }", "needs a canary"),
        ("group", 'update { healthy_deadline = "10m" }', "shorter than progress_deadline"),
        ("group", 'restart { interval = "10s" }', "do not fit"),
        ("group", "reschedule { attempts = 3 }", "unlimited = false"),
        ("group", "ephemeral_disk { size = 50 }", "the logs may take 100 MB"),
        ("group", PORT + PORT, 'already a port named "http"'),
        ("group", 'network { port "a" { static = 80 }; port "b" { static = 80 } }', "taken"),
        ("group", PORT + 'service { port = "htp" }', 'did you mean "http"'),
        ("group", 'service { name = "a_b" }', "DNS label"),
        ("group", check('type = "http"'), "needs a path"),
        ("group", check(r'type = "http"; path = "/"; header { A = ["a\nb"] }'), "line break"),
        ("group", check('type = "script"; command = "x"'), "needs a task"),
        ("task", "kill_timeout = 30", 'has no unit, so it counts nanoseconds; write "30s"'),
        ("task", 'kill_signal = "TERMINATE"', "must name a signal"),
        ("task", "resources { memory_max = 100 }", "memory_max must be from 300"),
        ("task", 'lifecycle { hook = "prestart" }', "needs a main task"),
        ("task", 'env = { "A=B" = 1 }', "cannot be in an environment"),
        ("task", "constraint { distinct_hosts = true }", "not on a task"),
        ("task", 'volume_mount { volume = "v"; destination = "/v" }', 'no volume "v"'),
        ("task", template('source = "local/../../../x"'), "outside the allocation"),
        ("task", template('perms = "rw"'), "octal"),
        ("task", template('change_mode = "script"'), "needs a change_script"),
        ("task", template("") + ";" + template(""), "also writes"),
        ("task", 'artifact { source = "http://a"; destination = "../.." }', "outside"),
        ("task", 'artifact { source = "http://a"; options { checksum = "md5:0" } }', "checksum"),
        ("task", 'dispatch_payload { file = "../../a" }', "outside"),
        ("config", 'ports = ["http"]', 'no network block has a port "http"'),
        ("config", 'image_pull_timeout = "10"', "has no unit"),
        ("config", 'ulimit { nofile = "many" }', "SOFT:HARD"),
        ("config", 'volumes = ["data"]', "SOURCE:TARGET"),
        ("config", "cpu_cfs_period = 1", "from 1,000"),
        ("group", BRIDGE + docker("port_map { http = 80 }"), 'with its "to"'),
        (
            "group",
            VOLUME + raw_exec('volume_mount { volume = "v"; destination = "/" }'),
            "raw_exec",
        ),
        ("group", 'network { mode = "none" };' + raw_exec(), 'mode "none"'),
        # What trimtab does not run is refused by name.
        ("job", "multiregion {}", "multiregion"),
        ("job", 'task "x" { driver = "qemu" }', 'the driver "qemu"'),
        ("group", 'volume "v" { type = "csi"; source = "v" }', "CSI volumes"),
        ("group", 'network { mode = "cni/a" }', "CNI"),
        ("group", "service { connect { sidecar_service {} } }", "Consul Connect"),
        ("group", 'consul { namespace = "a" }', "a Consul namespace other than"),
        ("group", 'consul { partition = "a" }', "a Consul partition other than"),
        ("task", 'consul { cluster = "a" }', "a Consul cluster other than"),
        ("task", "csi_plugin {}", "CSI plugins"),
        ("task", "schedule {}", "schedule"),
        ("task", "resources {\n cores = 1\n cpu = 100\n }", "cpu or cores"),
        ("task", 'resources { device "gpu" {} }', "devices"),
        ("task", 'resources { numa { affinity = "require" } }', "NUMA"),
        ("task", 'artifact { source = "gcs::https://a/b" }', "artifacts from gcs"),
        ("task", 'template { data = "{{ secret `a` }}"; destination = "a" }', '"secret"'),
    ],
)
def test_a_job_is_refused_with_its_cause(level, text, cause):
    with pytest.raises(JobError) as caught:
        checked(**{level: text})
    assert cause in str(caught.value)
    assert all(problem.startswith("j.hcl:") for problem in caught.value.problems)


@pytest.mark.parametrize(
    ("level", "text", "cause"),
    [
        ("job", BATCH + "update { canary = 1 }", "update has no effect in a batch job"),
        ("job", "all_at_once = true", "all_at_once"),
        ("group", 'service { name = "a"; kind = "b" }', "kind"),
        ("group", "network { mbits = 10 }", "mbits"),
        ("group", "scaling { max = 2; policy { a = 1 } }", "outside autoscaler"),
        ("task", "resources { disk = 10 }", "ephemeral_disk"),
        ("task", template('change_signal = "SIGHUP"'), "change_signal"),
        ("job", 'update { stagger = "1m" }', "stagger"),
        ("group", "restart { render_templates = true }", "render_templates"),
        ("group", check('type = "tcp"; advertise = "a"'), "advertise"),
        ("group", check('type = "tcp"; path = "/"'), "path has no effect: it is for a check of"),
        ("group", check('type = "tcp"; grpc_use_tls = true'), "grpc_use_tls"),
        ("group", PORT + 'network { dns { options = ["a"] } }', "a further network block"),
        ("task", 'resources { network { mode = "bridge" } }', "a task's network block"),
        ("group", 'network { dns { options = ["a"] } };' + raw_exec(), "on a raw_exec task"),
        ("group", BRIDGE + docker('network_aliases = ["a"]'), "no effect in bridge mode"),
        ("group", BRIDGE + docker('network_mode = "host"'), "out of its group's network"),
        ("config", 'network_mode = "container:a"; hostname = "b"', "hostname"),
        ("config", 'load = "a.tar"; force_pull = true', "force_pull"),
        ("config", "cpu_cfs_period = 5000", "without cpu_hard_limit"),
    ],
)
def test_a_setting_with_no_effect_gets_one_warning(level, text, cause):
    (warning,) = checked(**{level: text}).warnings
    assert cause in warning


@pytest.mark.parametrize("block", ["consul {}", 'consul { namespace = "default" }'])
def test_a_consul_block_may_name_the_defaults(block):
    assert not checked(group=block, task=block).warnings


def test_every_problem_is_reported_at_once():
    with pytest.raises(JobError) as caught:
        checked(job="priority = 500", group="count = -1", task="schedule {}")
    assert len(caught.value.problems) == 3


@pytest.mark.parametrize(
    "text", [FULL, job_text(task='template { data = "a"; destination = "../alloc/a" }')]
)
def test_a_valid_job_has_no_warning(text):
    assert read_job(text, "j.hcl").check().warnings == []
