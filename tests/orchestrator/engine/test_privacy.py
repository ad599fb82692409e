"""A local sweep stays on loopback."""

import ipaddress
import re
from pathlib import Path

import pytest
from support import command, program
from watched import Watched

# An interface with a default route that leads nowhere, so that Ray has an outward address.
NAMESPACE = """
ip link set lo up && ip link add out type veth peer name nowhere && ip link set nowhere up &&
ip address add 10.77.0.1/24 dev out && ip link set out up && ip route add default dev out &&
exec "$@"
"""


ADDRESS = re.compile(r'inet_addr\("([^"]+)"\)|inet_pton\(AF_INET6, "([^"]+)"')


@pytest.mark.slow
def test_a_traced_sweep_of_two_workers_binds_and_connects_on_loopback_alone(sweep_file):
    trace = [
        program("strace"),
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=bind,connect,sendto,sendmsg",
        "-o",
        "trace",
    ]
    sweep = command(sweep_file("trial: {epochs: 1}\nworkers: {per_trial: 2}"), "--out", "run")
    secrets = {
        name: f"secret-of-{name}"
        for name in ("HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN")
    }
    program("ip", needs_root=True)
    watched = Watched(
        *trace, *sweep, program=["unshare", "--net", "sh", "-c", NAMESPACE, "sh"], env=secrets
    )
    status, output = watched.finish()
    assert status == 0, output
    calls = [line for line in Path("trace").read_text().splitlines() if ADDRESS.search(line)]
    assert any("bind(" in line for line in calls) and any("connect(" in line for line in calls)

    def is_loopback(line):
        found = ["".join(each).removeprefix("::ffff:") for each in ADDRESS.findall(line)]
        return all(ipaddress.ip_address(each).is_loopback for each in found)

    assert [line for line in calls if not is_loopback(line)] == []
    files = [file.read_bytes() for file in Path("run").rglob("*") if file.is_file()]
    assert not any(b"secret-of" in content for content in [output.encode(), *files])
