import asyncio
import os
import subprocess
import sys
from contextlib import asynccontextmanager

import psutil
import pytest

from tests.unit.taskfiles.rendering import answer, instance
from tests.unit.taskfiles.support import in_loop, link, until
from trimtab_agent.templates import Renderer, TaskTemplates, TemplateError, Waiting, renderer
from trimtab_agent.templates.language import render
from trimtab_agent.templates.messages import RenderRequest
from trimtab_shared.link.streams import StreamError
from trimtab_shared.model.base import HOUR, SECOND
from trimtab_shared.model.task import ChangeScript, Template, TemplateWait


class World:
    """A task, the server that it watches, and a renderer that needs no process."""

    consul = None

    def __init__(self, alloc):
        self.task_dir = alloc / "web"
        self.variables = {"v": {"x": "1", "y": "1"}}
        self.services = []
        self.status = 200
        self.events, self.actions, self.watched = [], [], []
        self.opened = 0
        self._news = asyncio.Event()
        self.connect()

    def connect(self):
        self.link = link(self._answer)

    def disconnect(self):
        for end in self.link:
            end.abort()

    def put(self, path="v", **items):
        self.variables[path] = self.variables.get(path, {}) | items
        self._news.set()
        self._news = asyncio.Event()

    async def _answer(self, request, stream):
        if self.status != 200:
            raise StreamError(self.status, "Permission denied")
        self.watched.append(request.name)
        try:
            while True:
                news = self._news
                await stream.write(
                    answer(request.kind, request.name, self.services, self.variables)
                )
                await news.wait()
        finally:
            self.watched.remove(request.name)

    async def render(self, job):
        return render(job)

    def environment(self):
        return {"NAME": "web"}

    def interpolate(self, text):
        return text

    def open(self, request):
        self.opened += 1
        return self.link[0].open(request)

    def event(self, _, message):
        self.events.append(message)

    def request_restart(self, _):
        return False

    def note_reads(self, reads):
        self.reads = reads

    async def restart(self, _):
        self.actions.append("restart")

    async def signal(self, name, _):
        self.actions.append(name)

    async def run_script(self, script):
        self.actions.append(script.command)
        return await asyncio.Event().wait() if script.command == "hang" else len(script.args)

    def text(self, name="out"):
        return (self.task_dir / name).read_text()

    def templates(self, *templates):
        return TaskTemplates(templates, "alloc", self.task_dir, self, self)

    @asynccontextmanager
    async def running(self, *templates):
        running = self.templates(*templates)
        await running.render()
        self.watching = asyncio.create_task(running.watch())
        try:
            yield running
        finally:
            self.watching.cancel()
            await running.close()


def template(data='{{ key "v/x" }}', destination="out", splay=0, **fields):
    return Template(data=data, destination=destination, splay=splay, **fields)


# Its signal shows that the watcher has dealt with everything before a change of y.
MARKER = template('{{ key "v/y" }}', "marker", change_mode="signal", change_signal="MARK")


async def settle(world):
    marks = world.actions.count("MARK")
    world.put(y=os.urandom(4).hex())
    await until(lambda: world.actions.count("MARK") > marks)
    return [action for action in world.actions if action != "MARK"]


@in_loop
async def test_files_sources_and_variables(alloc):
    world = World(alloc)
    (alloc / "web/local/in").write_text('{{ env "NAME" }} {{ file "secrets/env" | len }}')
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    async with world.running(
        template("", "../alloc/a/b", source="local/in", perms="750", uid=owner),
        template('A={{ key "v/x" }}', "${NOMAD_SECRETS_DIR}/env", env=True),
    ) as templates:
        assert templates.variables() == {"A": "1"}
        assert world.text("../alloc/a/b") == "web 3"
        status = (alloc / "alloc/a/b").stat()
        assert (status.st_mode & 0o777, status.st_uid) == (0o750, owner)


@in_loop
async def test_the_first_render_reports_what_it_waits_for(alloc):
    world, waits = World(alloc), []
    templates = world.templates(template('{{ key "new/x" }} {{ (index (service "db") 0).Port }}'))
    rendering = asyncio.create_task(templates.render(waits.append))
    await until(lambda: waits)
    world.services.append(instance("db", 5432))
    world.put()
    await until(lambda: len(waits) == 2)
    assert waits == [
        Waiting(('service "db"', 'variable "new"'), for_service=True),
        Waiting(('variable "new"',), for_service=False),
    ]
    assert world.events[-1] == 'Waiting for variable "new"'
    world.put("new", x="here")
    await rendering
    assert world.text() == "here 5432"
    await templates.close()


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (template("{{ end }}"), "template out: line 1"),
        (template("no pair", env=True), "line 1 of the output"),
        (template("x", "../../outside/file"), "leads out"),
        (template("x", "local/link/file"), "leads out"),
        (template("x", "../other/local/x"), "private directory"),
        (template("", source="local/link/file"), "leads out"),
        (template('{{ file "local/link/file" }}'), "leads out"),
        (template("", source="local/fifo"), "not a regular file"),
        (template('{{ nomadVar "v" }}'), 'cannot read variable "v": Permission denied'),
    ],
)
@in_loop
async def test_a_first_render_that_cannot_work_fails(alloc, outside, wrong, cause):
    world = World(alloc)
    world.status = 403
    (alloc / "web/local/link").symlink_to(outside)
    os.mkfifo(alloc / "web/local/fifo")
    templates = world.templates(wrong)
    for _ in range(2):
        with pytest.raises(TemplateError, match=cause):
            await templates.render()
    await templates.close()


@pytest.mark.parametrize(
    "call", ['keyOrDefault "v/x" "d"', 'keyExists "v/x"', 'key "v/x"', 'ls "v"']
)
@in_loop
async def test_a_key_that_may_not_be_read_is_waited_for(alloc, call):
    world = World(alloc)
    world.status = 403
    templates = world.templates(template(f"{{{{ {call} }}}}"))
    rendering = asyncio.create_task(templates.render())
    await until(lambda: 'Waiting for variable "v"' in world.events)
    assert "no consul.address" in world.events[0]
    assert not rendering.done()
    world.status = 200
    world.put(x="1")
    await rendering
    await templates.close()


def signalling(name, destination):
    return template(destination=destination, change_mode="signal", change_signal=name)


def scripted(command, **script):
    script = ChangeScript(command=command, **script)
    return template(destination=command, change_mode="script", change_script=script)


@pytest.mark.parametrize(
    ("templates", "actions"),
    [
        ([template(change_mode="noop")], []),
        ([template(), template(destination="b"), signalling("HUP", "c")], ["restart"]),
        ([signalling("HUP", "out"), signalling("HUP", "b"), scripted("sh")], ["HUP", "sh"]),
        ([template(change_mode="noop"), template(destination="b", once=True)], []),
    ],
)
@in_loop
async def test_change_modes(alloc, templates, actions):
    world = World(alloc)
    async with world.running(*templates, MARKER):
        world.put(x="2")
        # If the marker changed in the same pass, a restart would take the place of its signal.
        await until(lambda: world.text() == "2" and len(world.actions) >= len(actions))
        assert await settle(world) == actions


@in_loop
async def test_scripts_that_fail(alloc):
    world = World(alloc)
    hanging = scripted("hang", timeout=SECOND // 100)
    async with world.running(hanging, scripted("bad", args=("a",), fail_on_error=True)):
        world.put(x="2")
        with pytest.raises(TemplateError, match="bad exited with code 1"):
            await world.watching
    assert world.events == ["The change script hang took longer than 0.01s"]


@in_loop
async def test_wait_holds_changes_back_until_its_maximum(alloc):
    world = World(alloc)
    async with world.running(
        template(wait=TemplateWait(minimum=HOUR, maximum=SECOND // 5), change_mode="noop"),
        template(destination="held", wait=TemplateWait(minimum=HOUR)),
        MARKER,
    ):
        world.put(x="2")
        await until(lambda: world.text() == "2")
        assert (await settle(world), world.text("held")) == ([], "1")


@in_loop
async def test_a_server_that_is_unreachable_or_wiped_changes_nothing(alloc):
    world = World(alloc)
    async with world.running(template('{{ key "v/x" }} {{ sprig_randInt 0 999999 }}'), MARKER):
        first = world.text()
        for world.status in (200, 403, 404):
            world.disconnect()
            if world.status != 200:
                world.connect()
            await until(lambda opened=world.opened: world.opened > opened + 1)
        world.status = 200
        await until(lambda: world.watched)
        assert (world.text(), world.actions, world.events) == (first, [], [])
        world.put(x="2")
        await until(lambda: world.actions == ["restart"])


@in_loop
async def test_a_restarted_agent_acts_only_on_real_changes(alloc):
    world = World(alloc)
    world.put("w", x="1")
    templates = (
        template('{{ key "w/x" }} {{ sprig_randInt 0 999999 }}'),
        template('{{ key "w/x" }}', "once", once=True),
        MARKER,
    )
    async with world.running(*templates):
        (alloc / "web/out").write_text("edited by the task")
    world.disconnect()
    async with world.running(*templates):  # it does not wait for the server
        world.connect()
        await until(lambda: len(world.watched) == 2)
        assert (await settle(world), world.text()) == ([], "edited by the task")
    world.put("w", x="2")
    async with world.running(*templates):
        await until(lambda: "restart" in world.actions)
        assert (world.text()[0], world.text("once")) == ("2", "1")


@in_loop
async def test_a_change_outlives_an_agent_that_dies_in_the_splay(alloc):
    world = World(alloc)
    async with world.running(template(splay=10_000 * HOUR)):
        world.put(x="2")
        await until(lambda: world.text() == "2")
    assert world.actions == []
    async with world.running(template()):
        await until(lambda: world.actions == ["restart"])


@in_loop
async def test_a_later_failure_keeps_the_last_output(alloc):
    world = World(alloc)
    async with world.running(template('{{ key "v/x" | parseInt }}'), MARKER):
        world.put(x="one")
        await until(lambda: world.events)
        assert (await settle(world), world.text()) == ([], "1")
        (event,) = world.events
        assert event.startswith("Keeping the last output of template out: line 1: parseInt")
        world.put(x="3")
        await until(lambda: "restart" in world.actions)


@in_loop
async def test_only_inputs_in_use_are_watched(alloc):
    world = World(alloc)
    async with world.running(template('{{ keyOrDefault (key "v/x") "none" }}')):
        assert sorted(world.watched) == ["1", "v"]
        world.put(x="2")
        await until(lambda: sorted(world.watched) == ["2", "v"])
    await until(lambda: not world.watched)
    assert world.actions == []


def workers():
    return [
        process
        for process in psutil.process_iter(["ppid", "cmdline"])  # which allows for one that ends
        if process.info["ppid"] == os.getpid()
        and "trimtab_agent.templates.worker" in (process.info["cmdline"] or ())
    ]


@in_loop
async def test_the_render_process_is_bounded_replaced_and_ended(monkeypatch):
    rendering = Renderer()
    try:
        greedy = await rendering.render(RenderRequest(b'{{ sprig_repeat 2000000000 "a" | len }}'))
        assert "memory" in greedy.error
        workers()[0].kill()
        outcomes = await asyncio.gather(
            *(rendering.render(RenderRequest(b"{{ %d }}" % n)) for n in (1, 2))
        )
        assert [outcome.output for outcome in outcomes] == [b"1", b"2"]
        monkeypatch.setattr(renderer, "IDLE_SECONDS", 0.05)
        await rendering.render(RenderRequest(b""))
        await until(lambda: not workers())
    finally:
        await rendering.close()


@in_loop
async def test_a_slow_template_is_stopped():
    rendering = Renderer()
    try:
        slow = await rendering.render(
            RenderRequest(b"{{ range 99999 }}{{ $_ := sprig_until 999999 }}{{end}}")
        )
        assert "more than 10s of processor time" in slow.error
        assert (await rendering.render(RenderRequest(b"next"))).output == b"next"
    finally:
        await rendering.close()
    assert not workers()


def test_the_agent_does_not_load_the_template_libraries():
    code = "import sys, trimtab_agent.templates; sys.exit(bool({'gotpl', 'yaml'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
