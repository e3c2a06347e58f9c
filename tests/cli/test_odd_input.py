import json

from kubeplace.advisor.fit import what_if
from kubeplace.api.manifests import parse_manifests
from tests.manifests import node

FROM_A_CHART = """
kind: Deployment
metadata: {name: web, namespace: null, creationTimestamp: null}
spec:
  replicas:
  template:
    metadata:
      annotations: {released: 2024-01-01}
    spec:
      affinity:
      containers:
      - {name: a, resources: null}
      - {name: b, env: [{name: DAY, value: 2024-01-01}], resources: {requests: null, limits: {cpu: 100}}}
"""


def fit(given):
    return json.loads(json.dumps(what_if([node("a", 1), node("b")], given, "team", (), (), "")))["workloads"][
        0
    ]


def test_nulls_and_dates_are_read_as_kubectl_reads_them():
    found = fit(parse_manifests(FROM_A_CHART))
    assert (found["name"], found["wanted"]) == ("team/web", 1)
    assert found["advice"][0]["text"] == "ask for b's cpu 64 instead of 100"
