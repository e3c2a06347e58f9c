"""The same calls to `kubeplace rest` and to the real Placement. `make differential` makes 10,000."""

import json
import os
from collections import Counter
from urllib.parse import urlsplit

from tests.rest import original
from tests.rest.calls import SHARES, Calls

CALLS = int(os.environ.get("KUBEPLACE_DIFFERENTIAL_CALLS", "500"))
SEED = int(os.environ.get("KUBEPLACE_DIFFERENTIAL_SEED", "1"))
# Then everything is deleted, and another world begins.
EPISODE = 500


def unordered(value):
    if isinstance(value, list):
        return sorted(map(unordered, value), key=lambda item: json.dumps(item, sort_keys=True))
    return {key: unordered(item) for key, item in value.items()} if isinstance(value, dict) else value


def answer(response, path):
    """All but the words of an error, the order of lists, and which candidates a limit keeps."""
    body = response.json() if response.content else None
    if not response.ok:
        return {"status": response.status_code, "code": body["errors"][0].get("code")}
    if "limit=" in path:
        body = len(body["allocation_requests"])
    location = urlsplit(response.headers.get("Location", "")).path
    return {"status": response.status_code, "location": location, "body": unordered(body)}


def misses_a_pools_candidates(ours, theirs):
    """The original's fault when a sharing provider alone serves the unsuffixed group, and a host the rest."""
    if not all(
        isinstance(body := one.get("body"), dict) and "provider_summaries" in body for one in (ours, theirs)
    ):
        return False
    (all_found, summaries), (found, fewer) = (
        (one["body"]["allocation_requests"], one["body"]["provider_summaries"]) for one in (ours, theirs)
    )
    missed = [request["mappings"] for request in all_found if request not in found]
    return (
        bool(missed)
        and all(request in all_found for request in found)
        and all(summaries.get(uuid) == summary for uuid, summary in fewer.items())
        and all(len(mappings) > 1 and "" in mappings for mappings in missed)
        and all(SHARES in summaries[uuid]["traits"] for mappings in missed for uuid in mappings[""])
    )


def script(real):
    made = 0
    for episode in range(-(-CALLS // EPISODE)):
        calls = Calls(f"{SEED}/{episode}", real)
        for _ in range(min(EPISODE, CALLS - made)):
            made += 1
            yield calls.next()
        for consumer in calls.consumers:
            yield "DELETE", f"/allocations/{consumer}", None
        while providers := real.get("/resource_providers")["resource_providers"]:
            for uuid in sorted(
                {p["uuid"] for p in providers} - {p["parent_provider_uuid"] for p in providers}
            ):
                yield "DELETE", f"/resource_providers/{uuid}", None


def test_both_give_the_same_answers(rest, tmp_path):
    tally = Counter()
    with original.running(tmp_path) as real:
        for number, (method, path, body) in enumerate(script(real)):
            ours, theirs = (answer(api.call(method, path, body), path) for api in (rest, real))
            if number and not number % EPISODE:
                print(f"{number} calls: {dict(tally)}", flush=True)
            crashed = (ours["status"], theirs["status"]) == (200, 500) and "/allocation_candidates" in path
            if crashed or misses_a_pools_candidates(ours, theirs):
                tally["the original's fault"] += 1
                continue
            if ours != theirs:
                (tmp_path / "answers.json").write_text(json.dumps({"ours": ours, "theirs": theirs}, indent=1))
            assert ours == theirs, f"call {number}: {method} {path} {json.dumps(body)}; see {tmp_path}"
            tally[ours["status"]] += 1
            tally["claims"] += (
                method != "DELETE" and path.startswith("/allocations") and ours["status"] == 204
            )
            tally["with candidates"] += '"mappings"' in json.dumps(ours)
    print(f"\n{number + 1} calls: {dict(tally)}")
    assert tally["the original's fault"] < CALLS / 100
    assert all(tally[kind] > CALLS / 100 for kind in (200, 204, 400, 404, 409, "claims", "with candidates"))
