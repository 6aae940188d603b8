"""Pulls by the real engine from a registry on loopback, and the removal of what we pulled."""

import asyncio
import base64
import gzip
import json
import os
from contextlib import closing, suppress
from itertools import product

import docker
import pytest

from tests.support.registry import Registry
from trimtab_agent.core.driver import TaskError
from trimtab_agent.drivers.docker.image_access import full_name


@pytest.fixture
def registry(host):
    with closing(Registry()) as registry:
        yield registry
    for id in set().union(*registry.images):
        with suppress(docker.errors.NotFound):
            host.engine.api.remove_image(id, force=True)


def present(host, registry):
    """For each image that was published, whether the engine has it."""
    held = host.engine.api.images(quiet=True)
    return [not ids.isdisjoint(held) for ids in registry.images]


def test_when_an_image_is_pulled(host, registry):
    fixed, latest = registry.publish("1"), registry.publish("latest").removesuffix(":latest")
    assert host.get_image(image=fixed) == [f"Downloading image {fixed}"]
    assert host.get_image(image=fixed) == []
    assert host.get_image(image=fixed, config="force_pull = true")
    assert host.get_image(image=latest)
    registry.publish("latest")
    assert host.get_image(image=latest)
    assert present(host, registry) == [True] * 3


def test_allocations_share_a_pull_even_when_the_first_is_stopped(host, registry):
    async def prepare(launches):
        progress = []
        first, *others = (
            asyncio.create_task(host.driver.prepare(launch, progress.append)) for launch in launches
        )
        await asyncio.sleep(0)
        first.cancel()
        await asyncio.gather(*others)
        return progress

    host.get_image(image=registry.publish("alone"))
    for_one = len(registry.requests)
    name = registry.publish("latest")
    progress = host.do(prepare([host.plan(image=name) for _ in range(8)]))
    assert progress == [f"Downloading image {name}"] * 7
    assert (len(registry.requests), present(host, registry)) == (2 * for_one, [True, True])


def test_a_latest_that_was_built_here_needs_no_registry(host, registry):
    name = f"{registry.address}/built"
    host.engine.api.tag(host.image, name)
    try:
        asked_in_vain = [
            f"Downloading image {name}:latest",
            f"No registry has {name}:latest: using the image on this host",
        ]
        in_containerd = "Descriptor" in host.engine.api.inspect_image(name)
        assert host.get_image(image=name) == (asked_in_vain if in_containerd else [])
        with pytest.raises(TaskError, match="Cannot pull"):
            host.get_image(image=name, config="force_pull = true")
    finally:
        host.engine.api.remove_image(name)


def test_a_pull_that_fails_midway_never_passes_for_the_stale_image(host, registry):
    host.get_image(image=registry.publish("latest"))
    registry.fault = "corrupt"
    with pytest.raises(
        TaskError, match=r"Cannot pull .*app:latest: .*(verification|commit) failed"
    ):
        host.get_image(image=registry.publish("latest"))
    with pytest.raises(
        TaskError, match=r"Cannot pull .*app:absent: .*(manifest unknown|not found)"
    ):
        host.get_image(image=f"{registry.address}/app:absent")


def test_a_pull_that_stalls_ends(host, registry):
    registry.fault = "stall"
    with pytest.raises(TaskError, match=r"longer than 500ms \(image_pull_timeout\)") as raised:
        host.get_image(image=registry.publish(), config='image_pull_timeout = "500ms"')
    assert raised.value.retryable
    host.boot('pull_activity_timeout = "500ms"')
    with pytest.raises(TaskError, match=r"no progress for 500ms \(pull_activity_timeout\)"):
        host.get_image(image=registry.publish())


def test_each_source_of_credentials(host, registry, monkeypatch):
    def pull(config=""):
        host.get_image(image=registry.publish(), config=f"force_pull = true\n{config}")

    registry.login = "robot:sesame"
    with pytest.raises(TaskError, match="no basic auth credentials"):
        pull()
    with pytest.raises(TaskError, match=r"(?i)unauthorized.*check the credentials") as raised:
        pull('auth {\n username = "robot"\n password = "mistaken"\n }')
    assert "mistaken" not in str(raised.value)
    pull('auth {\n username = "robot"\n password = "sesame"\n }')

    helper = host.directory / "docker-credential-test"
    helper.write_text(
        """#!/bin/sh\ncat >/dev/null; echo '{"Username":"robot","Secret":"sesame"}'"""
    )
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(host.directory), prepend=os.pathsep)
    host.boot('auth { helper = "test" }')
    pull()

    file = host.directory / "auth.json"
    host.boot(f'auth {{ config = "{file}" }}')
    with pytest.raises(TaskError, match=r"cannot look up the credentials .*auth\.json"):
        pull()
    with pytest.raises(TaskError, match="no basic auth credentials"):
        pull("auth_soft_fail = true")
    login = {"auth": base64.b64encode(b"robot:sesame").decode()}
    file.write_text(json.dumps({"auths": {registry.address: login}}))
    pull()

    file.rename(host.directory / "config.json")  # where `docker login` keeps them
    host.boot()
    pull()
    assert present(host, registry) == [False, False, True, True, False, False, True, True]


def test_only_images_that_we_pulled_and_nothing_uses_are_removed(host, registry):
    theirs = registry.publish("theirs")
    host.engine.api.pull(theirs)
    host.get_image(image=theirs, config="force_pull = true")
    used = registry.publish("used")
    host.get_image(image=used)
    for _ in range(2):  # the first loses its name to the second
        host.get_image(image=registry.publish("latest"))
    user = host.engine.containers.create(used, "true")
    try:
        host.boot("gc { image = false }")
        host.collect_garbage()
        host.boot()
        host.do(host.driver._collect(image_delay=600 * 10**9))
        assert present(host, registry) == [True] * 4
        host.collect_garbage()
        assert present(host, registry) == [True, True, False, False]
    finally:
        user.remove()
    host.collect_garbage()
    assert present(host, registry) == [True, False, False, False]


def test_an_archive_is_loaded(host, registry):
    name = registry.publish()
    launch = host.plan(image=name, config='load = "image.tar"')
    archive = launch.task_dir / "local/image.tar"
    with pytest.raises(TaskError, match=r"image\.tar: No such file"):
        host.prepare(launch, print)
    archive.write_bytes(b"no archive" * 100)
    with pytest.raises(TaskError, match="tar"):
        host.prepare(launch, print)
    host.engine.api.pull(name)
    archive.write_bytes(b"".join(host.engine.api.get_image(name)))
    host.engine.api.remove_image(name)
    host.prepare(launch, print)
    assert present(host, registry) == [True]
    host.collect_garbage()
    assert present(host, registry) == [False]


def login(password="sesame"):
    return f'auth {{\n username = "robot"\n password = "{password}"\n }}'


def get_for(host, job, image, config=""):
    return host.get_image(name=job, image=image, config=config)


def test_a_private_image_runs_only_for_those_who_could_pull_it(host, registry):
    registry.login = "robot:sesame"
    name = registry.publish()
    assert get_for(host, "owner", name, login())
    (digest,) = host.engine.api.inspect_image(name)["RepoDigests"]
    host.boot()
    elsewhere = digest.replace("/app@", "/other@")
    for image, config in product((name, digest, elsewhere), ("", login("mistaken"))):
        with pytest.raises(TaskError, match="Cannot pull"):
            get_for(host, "other", image, config)

    registry.requests.clear()
    assert get_for(host, "owner", name, login("renewed")) == []
    assert get_for(host, "colleague", name, login()) == []
    host.engine.api.tag(name, f"{registry.address}/by-hand", "1")
    assert get_for(host, "other", f"{registry.address}/by-hand:1") == []
    assert registry.requests == []
    stored = [file.read_text() for file in host.directory.rglob("image*.json")]
    assert (len(stored), "sesame" in str(stored)) == (2, False)

    registry.login = "robot:second"
    assert get_for(host, "pinned", digest, login("second"))
    registry.login = ""
    assert get_for(host, "other", name)
    assert get_for(host, "another", name) == []


def test_an_operators_image_stays_open_to_all(host, registry):
    name = registry.publish()
    host.engine.api.pull(name)
    registry.login = "robot:sesame"
    assert get_for(host, "owner", name, f"force_pull = true\n{login()}")
    assert get_for(host, "other", name) == []


@pytest.mark.parametrize("mishap", ["interrupted", "damaged"])
def test_an_image_stays_private_without_a_whole_record(host, registry, mishap):
    registry.login = "robot:sesame"
    name = registry.publish()
    if mishap == "damaged":
        get_for(host, "owner", name, login())
        next(host.directory.rglob("image-access.json")).write_text("{")
    else:
        with pytest.raises(TaskError, match="image_pull_timeout"):
            get_for(host, "owner", name, f'image_pull_timeout = "1ns"\n{login()}')
        host.engine.api.pull(name, auth_config={"username": "robot", "password": "sesame"})
    host.boot()
    with pytest.raises(TaskError, match="Cannot pull"):
        get_for(host, "other", name)
    assert get_for(host, "owner", name, login())


def test_after_an_upgrade_only_those_who_run_an_image_skip_the_registry(host, registry):
    launch = host.run()
    id = host.details(launch)["Image"]
    host.get_image(image=registry.publish())
    (pulled,) = host.directory.rglob("images.json")
    name = f"{registry.address}/app:old"
    host.engine.api.tag(id, name)
    try:
        pulled.write_text(json.dumps({id: [name, host.image]}))  # all that the release stored
        pulled.with_name("image-access.json").unlink()
        host.boot("gc { image = false }")
        host.find(launch.key)
        progress = []
        host.prepare(launch, progress.append)
        assert progress == []
        with pytest.raises(TaskError, match="Cannot pull"):
            get_for(host, "other", name)
    finally:
        host.engine.api.remove_image(name)


def test_a_loaded_image_takes_no_name_from_another(host, registry):
    name = registry.publish()
    host.engine.api.tag(host.image, name)
    saved = gzip.compress(b"".join(host.engine.api.get_image(name)), 1)
    host.engine.api.remove_image(name)
    host.get_image(image=name)

    launch = host.plan("echo mine", image=name, config='load = "image.tgz"')
    (launch.task_dir / "local/image.tgz").write_bytes(saved)
    host.prepare(launch, print)
    host.start(launch)
    assert (host.wait(launch.key).code, host.log(launch)) == (0, "mine\n")
    assert host.engine.api.inspect_image(name)["Id"] in registry.images[0]

    launch = host.plan(image="unheard-of:1", config='load = "image.tgz"')
    (launch.task_dir / "local/image.tgz").write_bytes(saved)
    with pytest.raises(TaskError, match=f"it holds {name}, and not unheard-of:1"):
        host.prepare(launch, print)


@pytest.mark.parametrize(
    ("written", "full"),
    [
        ("redis", "docker.io/library/redis:latest"),
        ("index.docker.io/redis:7", "docker.io/library/redis:7"),
        ("shop/web:1@sha256:ab", "docker.io/shop/web@sha256:ab"),
        ("localhost:5000/web", "localhost:5000/web:latest"),
    ],
)
def test_a_name_has_one_spelling(written, full):
    assert full_name(written) == full
