"""The unmodified `openstack` client against `kubeplace rest`."""

import json
import subprocess
from uuid import uuid4

import pytest

from tests.rest import original

# Runs the client's `main` for each line. In one process, since its imports take seconds.
CLIENT = """
import contextlib, io, json, sys
from openstackclient.shell import main
for line in sys.stdin:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = main(line.split())
    print(json.dumps([status, printed.getvalue()]), flush=True)
"""


@pytest.fixture
def openstack(rest, tmp_path):
    environment = original.environment(
        tmp_path, OS_AUTH_TYPE="admin_token", OS_TOKEN=rest.token, OS_ENDPOINT=rest.url
    )
    command, pipe = [original.programs() / "python", "-P", "-c", CLIENT], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as client:

        def run(line):
            print(line, file=client.stdin, flush=True)
            status, printed = json.loads(client.stdout.readline())
            assert status == 0, line
            return json.loads(printed) if "-f json" in line else None

        yield run


def test_the_openstack_client_builds_claims_and_deletes_a_tree(openstack, cluster):
    rack, consumer = str(uuid4()), str(uuid4())
    host = openstack("resource provider create host -f json")["uuid"]
    card = openstack(f"resource provider create card --parent-provider {host} -f json")["uuid"]
    openstack(
        f"resource provider inventory set {host} --resource VCPU=8 --resource VCPU:allocation_ratio=1.5"
    )
    openstack(f"resource provider inventory set {card} --resource PGPU=2")
    openstack("trait create CUSTOM_FAST")
    openstack(f"resource provider trait set {card} --trait CUSTOM_FAST")
    openstack(f"resource provider aggregate set {host} --aggregate {rack} --generation 1")
    assert cluster.get("resourceproviders", "card")["spec"] == {"parent": "host", "traits": ["CUSTOM_FAST"]}

    asked = f"--resource VCPU=12 --resource PGPU=1 --required CUSTOM_FAST --member-of {rack}"
    rows = openstack(f"allocation candidate list {asked} -f json")
    assert {row["resource provider"]: row["allocation"] for row in rows} == {host: "VCPU=12", card: "PGPU=1"}
    openstack(
        f"resource provider allocation set {consumer} --allocation rp={host},VCPU=12 "
        f"--allocation rp={card},PGPU=1 --project-id red --user-id ann --consumer-type INSTANCE"
    )
    assert openstack(f"resource provider usage show {card} -f json") == [
        {"resource_class": "PGPU", "usage": 1}
    ]
    assert "12" in str(openstack("resource usage show red --user-id ann -f json"))

    openstack(f"resource provider allocation delete {consumer}")
    openstack(f"resource provider delete {card}")
    openstack(f"resource provider delete {host}")
    openstack("trait delete CUSTOM_FAST")
    assert cluster.kubectl("get", "rp,inv,alloc,customnames", "-A", "-o", "name") == ""
