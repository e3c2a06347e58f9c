"""What a tenant with only `view` in one namespace gets from the visibility API and the console."""

import json
import secrets
import subprocess
from typing import get_args

import pytest
import requests
import yaml

from kubeplace.cluster.visibility import ROOT, Resource
from kubeplace.console.pages import PAGES
from kubeplace.sandbox.chart import account
from kubeplace.sandbox.components import reserved_port
from tests.e2e.cluster import Cluster, until
from tests.manifests import GPU, command, kubeplace, node, pod, resource

# It is in every name that belongs to the other tenant, but for that of its namespace.
SECRET = "skunkworks"
TRIAL = json.dumps(pod("trial", {GPU: 1}))


def quota(name, cluster, **amounts):
    resources = [{"resourceClass": "PGPU", **amounts}]
    return resource("PlacementQuota", name, namespaces=[cluster.namespace], resources=resources)


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def on_every_route(cluster, token, namespace):
    """Return the responses of the API and of the pages about a namespace, or about all if it is empty."""
    console = json.loads(cluster.folder.endpoints.read_text())["console"]
    api = cluster.server + ROOT + (f"/namespaces/{namespace}" if namespace else "")
    headers, chosen = bearer(token) | {"Origin": console}, {"namespace": namespace}

    def get(address, **query):
        return cluster.http.get(address, params=query, headers=headers, timeout=60)

    def post(address, **body):
        return cluster.http.post(address, **body, headers=headers, timeout=60)

    asked = {name: get(f"{api}/{name}", since="7d") for name in get_args(Resource) if name != "fits"}
    asked |= {"fits": post(f"{api}/fits", json={"manifests": TRIAL}), "node": get(f"{api}/cards", name="n")}
    if not namespace:
        return asked
    asked["pod"] = post(f"{api}/explanations", json={"name": "waits"})
    for address in (*(page.address for page in PAGES if page.shared), "/teams.csv"):
        filled = address.replace("{name:.+}", "waits").format(name="n", namespace=namespace)
        asked[address] = get(console + filled, **chosen)
    asked["search"] = get(console, q="n", **chosen)
    return asked | {"trial": post(f"{console}/what-if", data={"manifest": TRIAL, **chosen})}


def on_a_laptop(kubeconfig, address):
    """Return a page of a console that is started with this kubeconfig, and opened by its link."""
    arguments = command("console", f"--port={reserved_port()}", f"--kubeconfig={kubeconfig}")
    with (
        subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process,
        requests.Session() as browser,
    ):
        try:
            link, browser.trust_env = process.stdout.readline().split()[-1], False
            root = link.partition("?")[0]
            assert [browser.get(one, timeout=60).status_code for one in (root, link)] == [401, 200]
            return browser.get(root + address, timeout=60).text
        finally:
            process.terminate()


def test_a_tenant_gets_full_answers_that_name_nobody_else(cluster, other, tmp_path):
    admin = json.loads(cluster.folder.endpoints.read_text())["token"]
    viewer = f"--serviceaccount={cluster.namespace}:default"
    cluster.kubectl("create", "rolebinding", "view", "--clusterrole=view", viewer)
    cluster.add_nodes(node("n", 3))
    cluster.create(quota("ours", cluster, limit=3), quota(f"{SECRET}-quota", other, guarantee=2))
    cluster.create(pod("runs", {GPU: 1}))
    other.create(pod(f"{SECRET}-runs", {GPU: 2}))
    assert (cluster.bound("runs")[0], other.bound(f"{SECRET}-runs")[0]) == ("n", "n")
    # These fit no node. If room were held for one of them, it would be of no use to wait for its end.
    other.create(pod(f"{SECRET}-waits", {GPU: 4}), pod("waits", {GPU: 4}))
    cluster.create(pod("waits", {GPU: 2}))

    kubeconfig = cluster.kubeconfig_as("default", tmp_path)
    config = yaml.safe_load(kubeconfig.read_text())
    config["contexts"][0]["context"]["namespace"] = cluster.namespace
    kubeconfig.write_text(yaml.safe_dump(config))
    token = config["users"][0]["user"]["token"]

    def waiting(token, scope=""):
        found = cluster.http.get(f"{cluster.server}{ROOT}{scope}/queue", headers=bearer(token), timeout=60)
        return found.json().get("workloads", [])

    until(lambda: len(waiting(admin)) == 3 and waiting(token, f"/namespaces/{cluster.namespace}"))

    def leaks(text):
        return SECRET in text or other.namespace in text

    def answer(*arguments, stdin=None):
        done = kubeplace(*arguments, "-o", "json", f"--kubeconfig={kubeconfig}", stdin=stdin)
        assert done.returncode in (0, 1), done.stderr
        assert not leaks(done.stdout + done.stderr)
        return json.loads(done.stdout)

    advice = [one["text"] for one in answer("explain", "waits")["advice"]]
    assert "wait for a pod of another tenant to end" in advice
    assert [(one["name"], one["tenant"]) for one in answer("queue")["workloads"]] == [("waits", "ours")]
    assert [(one["namespace"], one["gpus"]) for one in answer("usage")["namespace"]] == [
        (cluster.namespace, 1)
    ]
    assert [(one["name"], one["resources"][0]["limit"]) for one in answer("quota")["quotas"]] == [("ours", 3)]
    (trial,) = answer("fit", "-f", "-", stdin=TRIAL)["clusters"][0]["workloads"]
    assert "the most free is 0" in trial["funnel"][0]["reason"]

    for route, response in on_every_route(cluster, token, cluster.namespace).items():
        assert (response.status_code, leaks(response.text)) == (200, False), (route, response.text)
    for namespace in (other.namespace, ""):
        refusals = on_every_route(cluster, token, namespace)
        assert {route: one.status_code for route, one in refusals.items()} == dict.fromkeys(refusals, 403)
        assert not any(SECRET in one.text for one in refusals.values())
    # The names are there to be leaked.
    told = {route for route, one in on_every_route(cluster, admin, "").items() if leaks(one.text)}
    assert told >= {"cards", "node", "queue", "timeline", "usage", "quotas", "explanations"}

    console = json.loads(cluster.folder.endpoints.read_text())["console"]
    assert cluster.http.get(f"{console}/plans", headers=bearer(token), timeout=60).status_code == 403

    page = on_a_laptop(kubeconfig, "nodes/n")
    assert (f"{cluster.namespace}/runs" in page, "another tenant" in page, leaks(page)) == (True, True, False)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_the_api_has_one_door_no_power_and_holds_up_no_namespace(cluster):
    address = "/apis/apiregistration.k8s.io/v1/apiservices/v1alpha1.visibility.kubeplace.io"
    folder, port = (
        cluster.folder,
        json.loads(cluster.kubectl("get", "--raw", address))["spec"]["service"]["port"],
    )

    def directly(certificate):
        forged = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}
        files = certificate and tuple(str(folder.private(f"{certificate}.{end}")) for end in ("crt", "key"))
        with requests.Session() as session:
            session.trust_env = False
            url = f"https://127.0.0.1:{port}{ROOT}/queue"
            try:
                # The server's certificate is for its Service's name.
                return session.get(url, headers=forged, cert=files, verify=False, timeout=60).status_code
            except requests.ConnectionError:
                return "refused"

    assert (directly(None), directly("serving"), directly("front-proxy")) == ("refused", "refused", 200)

    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview"}
    review["spec"] = {"namespace": "kube-system"}
    flags = f"--as={account('console')}", "--validate=false", "-o", "json"
    rules = json.loads(cluster.kubectl("create", "-f", "-", *flags, stdin=review))["status"]["resourceRules"]
    powers = {
        name for rule in rules for name in rule["resources"] if set(rule["verbs"]) - {"get", "list", "watch"}
    }
    assert {name for name in powers if not name.startswith("self")} == {
        "tokenreviews",
        "subjectaccessreviews",
    }

    doomed = Cluster(cluster.site, f"test-{secrets.token_hex(4)}").make_namespace()
    cluster.delete("namespaces", doomed.namespace)
    until(lambda: cluster.get("namespaces", doomed.namespace) is None)
