"""Turning a task as it is written into what a driver starts."""

from collections.abc import Mapping

from trimtab_agent.core.context import AllocContext
from trimtab_agent.core.driver import HostMount, Launch, Sandbox, SandboxSpec, TaskError, TaskKey
from trimtab_agent.core.environment import Environment, TaskDirectories, task_environment
from trimtab_shared.model.drivers import (
    DriverConfig,
    DriverConfigError,
    NameResolution,
    decode_driver_config,
    describe_driver,
)
from trimtab_shared.model.network import Dns
from trimtab_shared.model.task import Task, VolumeMount


def environment_of(
    alloc: AllocContext,
    task: Task,
    rendered: Mapping[str, str],
    credentials: Mapping[str, str] | None = None,
) -> Environment:
    driver = alloc.runtime.drivers.get(task.driver)
    directories = TaskDirectories()
    if not describe_driver(task.driver).isolates_files:
        task_dir = alloc.runtime.workspace.task_dir(alloc.spec.id, task.name)
        directories = TaskDirectories.on_host(task_dir)
    inherited = driver.inherited_environment() if driver else {}
    node = alloc.node_variables()
    cpu = {"NOMAD_CPU_LIMIT": str(alloc.runtime.node.cpu_of(task.resources))}
    if cores := alloc.runtime.cores.held_by(TaskKey(alloc.spec.id, task.name)):
        cpu["NOMAD_CPU_CORES"] = ",".join(map(str, cores))
    return task_environment(
        alloc.spec, task, node, directories, cpu, inherited, rendered, credentials
    )


def plan_launch(
    alloc: AllocContext, task: Task, number: int, environment: Environment, sandbox: Sandbox | None
) -> Launch:
    spec = alloc.spec
    return Launch(
        key=TaskKey(spec.id, task.name),
        number=number,
        spec=spec,
        task=task,
        config=_config(task, environment),
        user=environment.interpolate(task.user) or describe_driver(task.driver).default_user,
        env=environment.variables,
        task_dir=alloc.runtime.workspace.task_dir(spec.id, task.name),
        ports=tuple(port for port in spec.assignment.ports if port.task in ("", task.name)),
        mounts=tuple(_host_mount(alloc, mount, environment) for mount in task.volume_mounts),
        dns=_dns(spec.network.dns, environment),
        sandbox=sandbox,
        cpu=alloc.runtime.node.cpu_of(task.resources),
        cores=alloc.runtime.cores.held_by(TaskKey(spec.id, task.name)),
    )


def plan_sandbox(alloc: AllocContext) -> SandboxSpec:
    """Describe the network namespace of a group in bridge mode. Raises `TaskError`.

    The tasks share one /etc/hosts and resolv.conf, so the settings of all of them are merged.
    """
    spec, environment = alloc.spec, alloc.environment()
    hostname = environment.interpolate(spec.network.hostname)
    names = NameResolution(hostname, _dns(spec.network.dns, environment))
    for task in spec.group.tasks:
        config = _config(task, environment_of(alloc, task, {}), interpolated=False)
        names = describe_driver(task.driver).name_resolution(config, names)
    return SandboxSpec(spec.reservation, names.hostname, names.dns, names.extra_hosts)


def _config(task: Task, environment: Environment, interpolated: bool = True) -> DriverConfig:
    written = environment.interpolate_config(task.config)
    try:
        return decode_driver_config(task.driver, written, interpolated=interpolated)
    except DriverConfigError as error:
        message = f'The config of task "{task.name}" is not valid: {error}'
        raise TaskError(message, event="Failed Validation") from error


def _dns(dns: Dns | None, environment: Environment) -> Dns:
    if dns is None:
        return Dns()
    resolve = environment.interpolate_all
    return Dns(
        servers=resolve(dns.servers), searches=resolve(dns.searches), options=resolve(dns.options)
    )


def _host_mount(alloc: AllocContext, mount: VolumeMount, environment: Environment) -> HostMount:
    request = alloc.spec.group.volumes.get(environment.interpolate(mount.volume))
    if request is None:
        raise TaskError(f'The group has no volume "{mount.volume}"', event="Setup Failure")
    source = environment.interpolate(request.source_for(alloc.spec.assignment.index))
    volume = alloc.runtime.node.host_volumes.get(source)
    if volume is None or not volume.is_for(alloc.spec.job.namespace):
        raise TaskError(f'This node has no host volume "{source}"', event="Setup Failure")
    return HostMount(
        source=volume.path,
        target=environment.interpolate(mount.destination),
        read_only=volume.read_only or request.read_only or mount.read_only,
        propagation=mount.propagation_mode,
        selinux_label=mount.selinux_label,
    )
