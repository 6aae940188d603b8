"""The Docker driver by itself, on the real engine."""

import asyncio
import inspect
import threading
import uuid
from contextlib import closing

import msgspec
import pytest

from tests.support.jobs import shell_job
from tests.support.leftovers import remove_tasks
from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.launch import environment_of, plan_launch, plan_sandbox
from trimtab_agent.core.records import AllocRecord, AllocSpec
from trimtab_agent.core.runtime import Runtime
from trimtab_agent.drivers.docker import DockerDriver
from trimtab_agent.drivers.docker.containers import container_name
from trimtab_shared.config.loader import load_config
from trimtab_shared.jobspec import read_job
from trimtab_shared.link.messages import Assignment
from trimtab_shared.link.requests import ExecInput
from trimtab_shared.model.node import NodeInfo


class Host:
    """A fake agent. The driver's coroutines are its methods, and block."""

    def __init__(self, directory, engine, image, driver_type=DockerDriver, plugin=None):
        self.driver_type = driver_type
        self.plugin = plugin or self.docker_plugin
        self.directory = directory
        self.engine = engine
        self.image = image
        self.node = NodeInfo(id=str(uuid.uuid4()), name="host", cpu=4000, cores=2)
        self.known = set()
        self.dropped = []  # the messages about lost output
        self.driver = None
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()
        self.boot()

    def __getattr__(self, name):
        verb = getattr(self.driver, name)
        assert inspect.iscoroutinefunction(verb)
        return lambda *args: self.do(verb(*args))

    def begin(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def do(self, work):
        return self.begin(work).result(60)

    def docker_plugin(self, settings):
        return (
            f'plugin "docker" {{\n config {{\n infra_image = "{self.image}"\n{settings}\n }}\n }}'
        )

    def boot(self, settings=""):
        """Put a new driver in the place of the last, as an agent's restart does."""

        async def make():
            if self.driver:
                await self.driver.close()
            return self.driver_type(
                config,
                self.node.id,
                lambda: self.node,
                self.known.__contains__,
                lambda _, message: self.dropped.append(message),
            )

        path = self.directory / "agent.hcl"
        path.write_text(self.plugin(settings))
        config = load_config([path], flags={"data_dir": str(self.directory)}).config
        self.driver = self.do(make())

    def shut_down(self):
        self.do(self.driver.close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        remove_tasks(self.directory, [self.node.id])

    def task_dir(self, alloc, task):
        return self.directory / "allocations" / alloc / task

    def plan(self, script="exec sleep 600", *, name="job", ports=(), oversubscribe=False, **parts):
        """The launch of a `shell_job`, in an allocation of its own."""
        hcl = shell_job(name, script, **{"image": self.image, "driver": self.driver.name, **parts})
        job = read_job(hcl.encode(), "job.nomad.hcl").check().job
        id = str(uuid.uuid4())
        assignment = Assignment(id, 0, "main", 0, True, ports, oversubscribe=oversubscribe)
        spec = AllocSpec("cluster", assignment, 0, msgspec.msgpack.encode(job))
        unused = dict.fromkeys(("sandboxes", "store", "prober", "ask_server", "now"))
        drivers = {self.driver.name: self.driver}
        runtime = Runtime(node=self.node, drivers=drivers, workspace=self, **unused)
        alloc, task = AllocContext(AllocRecord(spec), runtime, None), spec.group.task("main")
        for name in ("local", "secrets", "private", "../alloc/logs"):
            (self.task_dir(id, "main") / name).mkdir(parents=True)
        sandbox = None
        if spec.network.mode == "bridge":
            sandbox = self.do(self.driver.sandboxes.ensure(plan_sandbox(alloc)))
        return plan_launch(alloc, task, 0, environment_of(alloc, task, {}), sandbox)

    def get_image(self, **parts):
        """Prepare a task, and give the progress that it reports."""
        progress = []
        self.prepare(self.plan(**parts), progress.append)
        return progress

    def run(self, *args, **parts):
        launch = self.plan(*args, **parts)
        self.prepare(launch, print)
        self.start(launch)
        return launch

    def output(self, *args, **parts):
        """What a script prints, if it ends well."""
        launch = self.run(*args, **parts)
        assert self.wait(launch.key).code == 0, self.log(launch, "stderr")
        return self.log(launch)

    def log(self, launch, kind="stdout"):
        files = (launch.task_dir.parent / "alloc/logs").glob(f"main.{kind}.*")
        ordered = sorted(files, key=lambda file: int(file.suffix[1:]))
        return b"".join(file.read_bytes() for file in ordered).decode()

    def details(self, launch):
        return self.engine.api.inspect_container(container_name(launch.key))

    def containers(self):
        label = f"trimtab.node={self.node.id}"
        return self.engine.api.containers(all=True, filters={"label": label})

    def command(self, launch, script, *inputs, tty=False):
        """The exit code, output and errors of a script that runs beside the task."""

        async def converse():
            async with self.driver.exec(launch, ("sh", "-c", script), tty) as session:
                for given in (*inputs, ExecInput(close=True)):
                    await session.write(given)
                stdout = stderr = b""
                while (piece := await session.read()).exit_code is None:
                    stdout, stderr = stdout + piece.stdout, stderr + piece.stderr
                return piece.exit_code, stdout.decode(), stderr.decode()

        return self.do(converse())


@pytest.fixture
def host(tmp_path_factory, docker_engine, busybox, monkeypatch):
    directory = tmp_path_factory.mktemp("host")
    (directory / "config.json").write_text("{}")
    monkeypatch.setenv("DOCKER_CONFIG", str(directory))  # never the credentials of whoever tests
    host = Host(directory, docker_engine, busybox)
    yield host
    host.shut_down()


@pytest.fixture
def proxy(host):
    """The host's driver reaches the engine through it."""
    from tests.support.engine_proxy import EngineProxy

    with closing(EngineProxy(host.directory / "sock")) as proxy:
        host.boot(f'endpoint = "{proxy.endpoint}"')
        yield proxy
