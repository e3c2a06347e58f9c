"""The shapes of the advisor's answers, key for key as `-o json` prints them.

They are TypedDicts and not structs, because callers subscript them, merge them and give them to `json.dumps`.
"""

from typing import Literal, NotRequired, TypedDict

from kubeplace.api.names import Json


class Step(TypedDict):
    """The nodes that one rule was the first to refuse."""

    rule: str
    reason: str
    removed: int
    left: int
    examples: list[str]


class DeviceStep(TypedDict):
    """The devices that one condition was the first to refuse. It ends the sentence `devices that ...`."""

    rule: str
    condition: str
    removed: int
    left: int
    expression: NotRequired[str]
    # A selector's error, or why kubeplace cannot allocate them.
    error: NotRequired[str]


class DeviceRequest(TypedDict):
    """One request of a claim, or one alternative of it. `wanted` is None if it wants all that match."""

    claim: str
    request: str
    deviceClass: str
    wanted: int | None
    devices: int
    funnel: list[DeviceStep]
    free: int


class ClaimedDevices(TypedDict):
    """A bound pod's ResourceClaim, with each of its devices as driver/pool/device."""

    name: str
    devices: list[str]


class Advice(TypedDict):
    """A way to fit on `node`: a changed `pod` or `claim`, pods to `waitFor`, or an `action` on a node."""

    text: str
    node: str
    pod: NotRequired[Json]
    claim: NotRequired[Json]
    waitFor: NotRequired[list[str]]
    action: NotRequired[str]


# A gang that `Fits` has free room, which the operator has not given it yet.
GangState = Literal["Running", "RoomHeld", "Fits", "Waiting"]


class GangAnswer(TypedDict):
    """`rule` names the kind of its `reason`, and `details` are the numbers and names in that."""

    name: str
    state: GangState
    # How many members it needs, or 0 if that is not known.
    size: int
    running: int
    waiting: int
    gated: int
    finished: int
    # The members that its controller creates only once others run.
    expected: int
    rule: str
    reason: str
    details: Json
    # Where it `Fits`.
    nodes: list[str]
    ignored: list[str]
    operatorSays: NotRequired[str]


class Position(TypedDict):
    """A workload's place in the queue, which has `of` workloads. The first is 1."""

    position: int
    of: int
    tenant: str


class RunTimeAnswer(TypedDict):
    """`source` is declared, learned, service or unknown. A service has no `seconds`."""

    source: str
    seconds: int | None
    declared: NotRequired[int]
    # Only if its declaration is not believed: how much of its namespace's card-time is past declared times.
    overrunPercent: NotRequired[int]


class HeldRoom(TypedDict):
    """The room that the queue holds for a workload. `promised` is the time that was expected at first."""

    nodes: list[str]
    waitsFor: list[str]
    promised: str | None


class QueuedWorkload(TypedDict):
    """One waiting pod, or the waiting `pods` of one gang. `cards` is None if its request cannot be read."""

    position: int
    namespace: str
    name: str
    tenant: str
    pods: int
    cards: float | None
    reason: str
    startsBy: str | None
    runTime: RunTimeAnswer
    heldRoom: NotRequired[HeldRoom]


class PendingPod(TypedDict):
    pod: str
    state: Literal["Pending", "Gated"]
    scheduler: str
    schedulerSays: str
    standing: list[str]
    ignored: list[str]
    expectedStart: str | None
    nodes: int
    funnel: list[Step]
    beyondTheSnapshot: list[Json]
    unchecked: list[str]
    fitsOn: int
    nearestMisses: list[dict[str, str]]
    advice: list[Advice]
    deviceRequests: NotRequired[list[DeviceRequest]]
    # The claims and templates that are missing or unusable. kube-scheduler does not try such a pod.
    claimProblems: NotRequired[list[str]]
    gang: NotRequired[GangAnswer]
    queue: NotRequired[Position]
    runTime: NotRequired[RunTimeAnswer]
    heldRoom: NotRequired[HeldRoom]
    # Why the queue holds no room for it, if it is blocked and of a kind that may get some.
    noHeldRoom: NotRequired[str]


class BoundPod(TypedDict):
    pod: str
    state: Literal["Bound"]
    node: str
    cards: str
    scheduler: str | None
    verdict: Json | None
    # Only for a pod that another scheduler bound, while its cards are a guess.
    unconfirmed: NotRequired[bool]
    resourceClaims: NotRequired[list[ClaimedDevices]]
    # Only for a pod whose cards are idle: `since`, `spotAt`, and whether it counts as `spot` yet.
    idle: NotRequired[Json]
    # As it was fixed when the pod was bound.
    runTime: NotRequired[RunTimeAnswer]
    # Only for a pod in room that is held for another: the ground on which it was let in.
    lodges: NotRequired[Literal["spot", "declared", "queue"]]


class EvictedPod(TypedDict):
    pod: str
    state: Literal["Evicted"]
    why: str


class FinishedPod(TypedDict):
    pod: str
    state: Literal["Succeeded", "Failed"]
    node: str


Explanation = PendingPod | BoundPod | EvictedPod | FinishedPod


class WorkloadFit(TypedDict):
    """Only a workload that was asked about alone has `roomFor` and `roomForMore`."""

    kind: str
    name: str
    wanted: int
    funnel: list[Step]
    advice: list[Advice]
    unchecked: list[str]
    fit: int
    placements: list[Json]
    deviceRequests: NotRequired[list[DeviceRequest]]
    ignored: NotRequired[list[str]]
    # About held room that the first pod without a place would fit.
    keptOut: NotRequired[list[str]]
    gangs: NotRequired[list[GangAnswer]]
    roomFor: NotRequired[int]
    roomForMore: NotRequired[bool]
    # For one that does not fit: when all of it should start if it were created now, if that can be said.
    startsBy: NotRequired[str]


class Member(TypedDict):
    pod: str
    node: str


class WorkloadAnswer(TypedDict):
    """`pods` are examples of its waiting pods. A workload that has no pods is tried as `fit` would try it."""

    workload: str
    namespace: str
    state: Literal["Waiting", "Running", "NoPods"]
    running: int
    waiting: int
    expectedStart: str | None
    ignored: list[str]
    gangs: list[GangAnswer]
    pods: list[PendingPod]
    # Where its first pods run, once none waits.
    members: NotRequired[list[Member]]
    # Why it has no pods, if its controller says so.
    why: NotRequired[str]
    fit: NotRequired[WorkloadFit]
    # Those of the first of its pods in the queue.
    queue: NotRequired[Position]
    runTime: NotRequired[RunTimeAnswer]
    heldRoom: NotRequired[HeldRoom]
    noHeldRoom: NotRequired[str]


class Fit(TypedDict):
    fits: bool
    displaced: int
    displacedWithoutRoom: list[str]
    workloads: list[WorkloadFit]


# Each list is a table, and the keys of its rows are its columns.
Usage = TypedDict(
    "Usage",
    {
        "installed": bool,
        "class": list[Json],
        "model": list[Json],
        "namespace": list[Json],
        "user": list[Json],
        "strandedGpus": float,
        # The cards of the pods that were not asked about, if they hold any.
        "othersCards": NotRequired[float],
        # The idle cards that the queue holds for waiting workloads. They are neither used nor free.
        "heldCards": float,
        "idleCards": list[Json],
        "costPerHour": dict[str, float],
        "waiting": dict[str, int],
    },
)


class PastUsage(TypedDict):
    """Card-hours and cost in a period. It is not `complete` if the records stop long before now."""

    since: str
    until: str
    complete: bool
    cardHours: float
    cost: float
    quota: list[Json]
    namespace: list[Json]
    model: list[Json]
    # Only if asked for: each namespace's use in each hour or day, which is `periodSeconds` long.
    periods: NotRequired[list[Json]]
    periodSeconds: NotRequired[int]


class CardHolder(TypedDict):
    """`name` is namespace/name, or `another tenant`. A `Room` is held for pods that are still to come."""

    name: str
    kind: Literal["Pod", "ResourceClaim", "External", "Room"]
    share: float


class CardState(TypedDict):
    """A physical card. `promised` and `free` are parts of it, and `problem` says why it is out of service."""

    name: str
    model: str
    promised: float
    free: float
    problem: str
    holders: list[CardHolder]
    memoryMib: NotRequired[int]
    # What it really does, as far as anything measures that.
    busyPercent: NotRequired[float]
    memoryUsedMib: NotRequired[float]
    idleSince: NotRequired[str]
    # Whether one of its holders is what was searched for.
    found: NotRequired[bool]


class NodeCards(TypedDict):
    name: str
    rack: str
    model: str
    stranded: float
    problem: str
    cards: list[CardState]


class CardTotals(TypedDict):
    """The sums for one model, one rack or the whole fleet, in cards."""

    name: str
    cards: int
    promised: float
    free: float
    stranded: float
    outOfService: int


class CardMap(TypedDict):
    """`nodes` are a part of the `matching` ones. The totals are those of the whole fleet."""

    installed: bool
    fleet: CardTotals
    models: list[CardTotals]
    rackLabel: str
    racks: list[CardTotals]
    matching: int
    nodes: list[NodeCards]
    waitingPods: int


class Span(TypedDict):
    """The cards that a pod or a gang holds, or that are held for it. A time that is not known is None."""

    name: str
    cards: float
    nodes: int
    start: str | None
    end: str | None


class Timeline(TypedDict):
    """`running` are the first of `runningInAll` to end. `waiting` is the namespace's part of the queue."""

    now: str
    running: list[Span]
    runningInAll: int
    held: list[Span]
    waiting: int
    waitingInAll: int


class BudgetState(TypedDict):
    hours: float
    used: float
    left: float
    renewsAt: str | None


class QuotaItem(TypedDict):
    """Amounts are in the class's own unit. `borrowed` is what is held above the guarantee."""

    resourceClass: str
    model: str
    guarantee: float | None
    limit: float | None
    used: float
    borrowed: float
    budgets: list[BudgetState]


class QuotaState(TypedDict):
    """`level` is 0 at the top of the tree. `share` is the quota's dominant share of the fleet."""

    name: str
    parent: str
    level: int
    weight: float
    namespaces: list[str]
    share: float
    problem: str
    resources: list[QuotaItem]
