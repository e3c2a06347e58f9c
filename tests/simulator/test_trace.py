import pytest

from kubeplace.placement.errors import InputError
from kubeplace.simulator.trace import TracePod, at_demand, read_trace

NODES = "sn,cpu_milli,memory_mib,gpu,model\nn1,64000,262144,2,T4\n"
PODS = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\na,12000,16384,1,460,T4|P100\nb,500,64,0,0,\n"
CLEAN = [TracePod("a", 12000, 16384, 1, 460, ("T4", "P100")), TracePod("b", 500, 64, 0, 0)]


def read(tmp_path, pods):
    (tmp_path / "nodes.csv").write_text(NODES)
    (tmp_path / "pods.csv").write_bytes(pods if isinstance(pods, bytes) else pods.encode())
    return read_trace(tmp_path / "nodes.csv", tmp_path / "pods.csv")


@pytest.mark.parametrize(
    "text",
    [
        PODS,
        PODS.encode("utf-8-sig"),
        PODS.replace(",", "\t").encode("utf-16"),
        PODS.replace(",", ";"),
        "sep=;\n" + PODS.replace(",", ";"),
        PODS.replace(",", " , "),
        PODS.replace("\n", "\r\n"),
        PODS.replace("\n", "\r"),
        PODS.replace("\n", "\n\n,,,,,\n"),
        ("Pods, März 2023\n\n" + PODS).encode("cp1252"),
        PODS.replace("cpu_milli", "CPU Milli").replace("gpu_spec", "GPU-Spec"),
        PODS.replace("12000", "12000.0").replace("16384", "1.6384E+04"),
        PODS.replace("12000", "12 000"),
        PODS.replace("0,0,\n", "0,0,NaN\n"),
        PODS.replace("0,0,\n", "0,0\n"),
        PODS + PODS.splitlines()[0],
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    trace = read(tmp_path, text)
    assert (trace.pods, trace.problems) == (CLEAN, [])


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("c,lots,1,0,0,", "cpu_milli is 'lots'"),
        ("c,-1,1,0,0,", "cpu_milli is '-1'"),
        ("c,,1,0,0,", "cpu_milli is ''"),
        ("c,1.5,1,0,0,", "whole number"),
        ("c,12.000,1,0,0,", "may be 12000 or a decimal"),
        ("c,1,1,1,1500,", "gpu_milli is '1500'"),
        ("c,1,1,1,0,", "both or neither"),
        ("c,1,1,1,500,T4/P100", "gpu_spec"),
        ("c,1,1", "3 cells"),
        ("c,12,000,1,1,500,T4", "7 cells"),
        (",1,1,0,0,", "no name"),
        ("Total,12500,16448,1,460,", "summary"),
        ("a,1,1,0,0,", "taken by line 2"),
    ],
)
def test_a_bad_row_is_named_and_the_others_stay(tmp_path, row, cause):
    header, first, second = PODS.splitlines()
    trace = read(tmp_path, "\n".join([header, first, row, second]))
    (problem,) = trace.problems
    assert "pods.csv, line 3: " in problem
    assert cause in problem
    assert trace.pods == CLEAN


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header"),
        (PODS.replace("num_gpu", "gpus"), "lacks num_gpu"),
        (PODS.replace("gpu_spec", "name"), "name appears twice"),
        (b"PK\x03\x04\x00\x00", "not text"),
    ],
)
def test_an_unusable_file_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize("demand", [1000, 50_000])
def test_demand_is_met_to_within_one_pod(demand):
    pods = [TracePod(f"p{i}", 1, 1, 1, 100 + i) for i in range(50)]
    scaled = at_demand(pods, demand, seed=1)
    assert demand - 150 < sum(pod.gpu_demand for pod in scaled) <= demand
    assert len({pod.name for pod in scaled}) == len(scaled)
    assert scaled == at_demand(pods, demand, seed=1) != at_demand(pods, demand, seed=2)
