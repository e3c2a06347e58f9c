"""What a strategy stages and takes back leaves no trace."""

from kubeplace.api.audits import AuditSpec
from kubeplace.planning.board import Board, Facts, Step
from kubeplace.scheduling.snapshot import Snapshot
from tests.manifests import node, resource
from tests.planning.clusters import running
from tests.scheduling.test_gangs import SPOT

KEY = "default/x"


def board_of(**more):
    guarantee = {"resourceClass": "PGPU", "guarantee": 1}
    quota = resource("PlacementQuota", "team", namespaces=["default"], resources=[guarantee])
    pod, claim = running("x", "a", 0, **more)
    claim["spec"] |= {"supply": "spot"} if more else {}
    world = Snapshot([node("a", 1), node("b", 1), quota, pod, claim])
    assert not world.problems
    return Board(world, AuditSpec(goal="consolidate"), Facts())


def test_a_spot_pod_uses_up_no_guarantee_after_its_move_is_taken_back():
    board = board_of(annotations=SPOT)
    quotas = board.world.mirror.hosts.quotas
    served, _ = before = quotas.rank("default")
    board.stage(Step(KEY, board.find(KEY), "to try"))
    board.unstage()
    assert (served, quotas.rank("default")) == (False, before)


def test_a_moved_pod_counts_once_after_its_old_node_is_disabled():
    board = board_of()
    board.move(KEY, board.find(KEY), "to empty it")
    board.disable("a")
    ledger = board.world.mirror.ledger
    assert [ledger.used((f"{name}.gpu-0", "PGPU")) for name in "ab"] == [0, 1000]


def test_a_provider_stays_out_of_service_when_a_step_from_before_is_taken_back():
    board = board_of()
    board.stage(Step(KEY, board.find(KEY), "to try"))
    board.disable("b")
    board.unstage()
    assert board.find(KEY) is None
