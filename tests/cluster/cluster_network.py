"""A private network of namespaces: a hub with a bridge, and hosts that are wired to it."""

import subprocess

from dask_cluster import LOOPBACK


class Machine:
    """`inside` is the command that runs another on it. Its namespace lasts as long as its users."""

    def __init__(self, address, *unshare):
        self.address = address
        self._holder = subprocess.Popen(
            [*unshare, "sh", "-c", "echo; read _"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self._holder.stdout.readline()
        self.pid = str(self._holder.pid)
        self.inside = ["nsenter", "--target", self.pid, "--user", "--net", "--preserve-credentials"]

    def ip(self, *commands):
        subprocess.run(
            [*self.inside, "ip", "-batch", "-"], input="\n".join(commands), text=True, check=True
        )

    def close(self):
        self._holder.communicate()


class Namespaces:
    _UNSHARE = ("unshare", "--map-root-user", "--net")

    @classmethod
    def are_available(cls):
        probe = (
            "ip link add hub type bridge && ip link add near type veth peer name far && nsenter -V"
        )
        try:
            return not subprocess.run(
                [*cls._UNSHARE, "sh", "-c", probe], capture_output=True
            ).returncode
        except FileNotFoundError:
            return False

    def __init__(self):
        self.hub = Machine("10.77.0.1", *self._UNSHARE)
        self._machines = [self.hub]
        self.hub.ip(
            "link set lo up",
            "link add hub type bridge",
            f"address add {self.hub.address}/24 dev hub",
            "link set hub up",
        )

    def add_machine(self):
        number = len(self._machines) + 1
        machine = Machine(f"10.77.0.{number}", *self.hub.inside, "unshare", "--net")
        self._machines.append(machine)
        self.hub.ip(
            f"link add port{number} type veth peer name eth0 netns {machine.pid}",
            f"link set port{number} master hub up",
        )
        machine.ip(
            "link set lo up", f"address add {machine.address}/24 dev eth0", "link set eth0 up"
        )
        return machine

    def close(self):
        for machine in self._machines:
            machine.close()


class Loopback:
    """The same, where every machine is this one."""

    address, inside = LOOPBACK, ()

    def add_machine(self):
        return self

    hub = property(add_machine)

    def close(self):
        pass
