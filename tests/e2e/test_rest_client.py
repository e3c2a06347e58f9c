"""The unmodified `openstack` client against `kubeplace rest`."""

import json
import subprocess
from uuid import uuid4

from tests.rest import original


def test_the_openstack_client_builds_claims_and_deletes_a_tree(rest, cluster, tmp_path):
    program = original.programs() / "openstack"
    environment = original.environment(
        tmp_path, OS_AUTH_TYPE="admin_token", OS_TOKEN=rest.token, OS_ENDPOINT=rest.url
    )

    def openstack(line):
        done = subprocess.run([program, *line.split()], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "-f json" in line else None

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
