"""The preempt verb. kube-scheduler's own preemption knows nothing of cards, gangs or guarantees."""

from kubeplace.extender.wire import MetaVictims, PreemptRequest
from kubeplace.placement.errors import InputError
from kubeplace.scheduling.cycle import fit_on
from kubeplace.scheduling.eviction_rules import gang_at_bind, grounds
from kubeplace.state.mirror import Mirror
from kubeplace.state.pods import LivePod


def approve(mirror: Mirror, request: PreemptRequest) -> dict[str, MetaVictims]:
    """Return the nodes where the proposed evictions would let the pod in. The operator tries the others."""
    pod, approved = mirror.vetted(LivePod.of(request.pod)), {}
    try:
        case = mirror.catalogue.case(pod.namespace, pod.name, pod.needs)
    except InputError:
        return {}
    if mirror.roster.gang_of(pod) or mirror.rooms.held_for(pod):
        return {}
    for node, victims in request.victims().items():
        uids = {victim.uid for victim in victims.pods or ()}
        keys = [key for key in mirror.keys_on(node) if key in mirror.pods and mirror.pods[key].uid in uids]
        claimed = [[key] for key in keys if key in mirror.claims]
        if any(len(gang_at_bind(mirror, key)) > 1 or mirror.rooms.promised([key]) for key in keys):
            continue
        if claimed and not grounds(mirror, pod, frozenset(), claimed):
            continue
        with mirror.without(pod.key, *keys):
            if fit_on(mirror, case, node):
                approved[node] = victims
    return approved
