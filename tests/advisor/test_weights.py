"""The weights that decided a pod's node are shown as plain decimals."""

from kubeplace.advisor import wording


def test_a_small_weight_has_no_exponent():
    hosts = [{"name": "a", "scores": {"Packing": -1e-06, "Spread": 0.0}}]
    cards = [{"name": f"a.gpu-{index}", "scores": {"Fill": index * 2.5e-05}} for index in range(2)]
    verdict = {"policy": "default", "offered": 1, "passed": 1, "hosts": hosts, "cards": cards}
    lines = wording.bound({"pod": "p", "node": "a", "cards": "a.gpu-0", "verdict": verdict})
    rows = [line.split() for line in lines]
    assert ["*", "a", "-0.000001", "-0.000001", "0.0"] in rows
    assert ["a.gpu-1", "0.000025"] in rows
