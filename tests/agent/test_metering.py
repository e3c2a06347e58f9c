"""What the agent vouches for when it confirms that a held card is idle."""

import asyncio
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from kubeplace.agent import metering
from kubeplace.api.reports import Card, ReportSpec, Usage
from kubeplace.cluster.clock import stamp
from kubeplace.state.pods import LivePod
from kubeplace.workload.pods import read_pod
from tests.planning.clusters import running

START = datetime(2030, 1, 1, tzinfo=UTC)
CARD = Card(kind="GPU", vendor="nvidia", index=0, id="GPU-0")


def at(seconds):
    return stamp(START + timedelta(seconds=seconds))


def looker(monkeypatch, report=None, *, confirms=True):
    """Return a function that looks at the card at some times, and returns what would then be reported."""
    manifest, claim = running("p", "a", 0)
    pod = LivePod.of(read_pod(manifest))
    view = SimpleNamespace(report=report, pods={pod.key: pod}, managed=True)
    hardware = SimpleNamespace(present={"a.gpu-0": SimpleNamespace(card=CARD, unit=CARD)}, usage={})
    client = SimpleNamespace(get=lambda _: asyncio.sleep(0, claim))
    meter = metering.Meter(client, view, hardware, Path("/nonexistent"), confirms=confirms)

    def look(*times, busy=0):
        hardware.usage = {"GPU-0": Usage(busy_percent=busy)}
        for seconds in times:
            monkeypatch.setattr(metering, "now", lambda seconds=seconds: START + timedelta(seconds=seconds))
            asyncio.run(meter.measure())
        return meter.described(CARD).idle_since, meter.measured_at

    return look


def test_the_reading_is_renewed_every_two_minutes_while_the_card_is_idle(monkeypatch):
    look = looker(monkeypatch)
    assert look(0, 300, 600) == (None, None)
    assert look(630, 660) == (at(0), at(630))
    assert look(750) == (at(0), at(750))
    assert look(780, busy=5) == (None, None)


def test_nothing_is_renewed_unless_it_is_asked_for(monkeypatch):
    assert looker(monkeypatch, confirms=False)(0, 700) == (at(0), None)


@pytest.mark.parametrize(("away", "since"), [(60, at(-9000)), (301, None)])
def test_a_new_agent_goes_on_only_from_a_fresh_report(monkeypatch, away, since):
    report = ReportSpec(cards=[CARD.model_copy(update={"idle_since": at(-9000)})], measured_at=at(-away))
    assert looker(monkeypatch, report)(0, 30)[0] == since
