"""An emulated machine with a kernel of its own. It reaches one port of loopback, and no more."""

import shlex
import subprocess

from tests.hosts.machine import Machine
from tests.support import require_program, wait_for

SERVER_ADDRESS = "10.0.2.100:4647"  # where the machine finds that port
PATIENCE = 600  # seconds; emulation is some 20 times slower, and other tests share the cores

_KERNEL_OPTIONS = (
    "root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet panic=-1",
    # At random addresses, QEMU would have to translate a program anew each time that it starts.
    "norandmaps",
    # These serve nothing here, and are slow to emulate.
    "mitigations=off init_on_alloc=0 transparent_hugepage=never cryptomgr.notests nowatchdog",
    "tsc=reliable",
)


class VirtualMachine(Machine):
    name = "vm"
    timeout = PATIENCE

    def __init__(self, disk, ssh_port, server_port):
        self._disk, self._ssh_port, self._server_port = disk, ssh_port, server_port
        self.console = disk.image.with_name("console")
        self._qemu = None

    @property
    def is_on(self):
        return self._qemu is not None and self._qemu.poll() is None

    def power_on(self, cores=1):
        relay = f"{require_program('busybox')} nc 127.0.0.1 {self._server_port}"
        network = (
            "user,model=virtio-net-pci,restrict=on,ipv6=off",
            f"hostfwd=tcp:127.0.0.1:{self._ssh_port}-:22",
            f"guestfwd=tcp:{SERVER_ADDRESS}-cmd:{relay}",
        )
        command = [
            require_program("qemu-system-x86_64"),
            *(
                "-accel",
                "tcg",
                "-cpu",
                "Nehalem",
                "-smp",
                str(cores),
                "-m",
                "1536",
            ),
            # While it is busy, its clock counts instructions. So no timeout inside it depends on
            # how slow the emulation is, or on what else runs here. QEMU 7.2 hangs at boot if it
            # counts for two cores.
            *(("-icount", "shift=1") if cores == 1 else ()),
            *("-nodefaults", "-display", "none", "-no-reboot", "-serial", f"file:{self.console}"),
            *("-kernel", self._disk.kernel, "-append", " ".join(_KERNEL_OPTIONS)),
            *("-drive", f"file={self._disk.image},format=raw,if=none,id=root,cache=unsafe"),
            *("-device", "nvme,drive=root,serial=root", "-device", "virtio-rng-pci"),
            *("-nic", ",".join(network)),
        ]
        self._qemu = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        wait_for(lambda: not self.is_on or self.run("echo up"), "SSH to answer", PATIENCE)
        assert self.is_on, self.console.read_text()

    def power_off(self):
        self.run("systemctl poweroff --no-block", check=False)  # the shutdown may end this shell
        assert self._qemu.wait(PATIENCE) == 0

    def cut_power(self):
        if self.is_on:
            self._qemu.kill()
            self._qemu.wait()

    def _command(self, words):
        options = {
            "BatchMode": "yes",
            "IdentitiesOnly": "yes",
            "StrictHostKeyChecking": "no",
            "UserKnownHostsFile": "/dev/null",
            "LogLevel": "ERROR",
            "ConnectTimeout": 60,
            # Every command shares one connection, which ends with the machine.
            "ControlMaster": "auto",
            "ControlPersist": "yes",
            "ControlPath": self._disk.image.with_name("ssh"),
        }
        return [
            *("ssh", "-F", "none", "-i", self._disk.ssh_key, "-p", str(self._ssh_port)),
            *(f"-o{name}={value}" for name, value in options.items()),
            *("root@127.0.0.1", shlex.join(words)),
        ]
