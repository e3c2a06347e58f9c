"""Tells a new pod, with a Warning event, of whatever it says that will be ignored."""

import time

from kubeplace.cluster.client import Client
from kubeplace.cluster.events import warn
from kubeplace.cluster.queue import WorkQueue
from kubeplace.operator.stored import FIELD_MANAGER
from kubeplace.placement.keys import claim_key
from kubeplace.state.mirror import Mirror
from kubeplace.workload.mistakes import Key, keys_of_pod, only_we_read, slips, wrong_scheduler
from kubeplace.workload.owners.kinds import membership_of
from kubeplace.workload.pods import Pod

IGNORED = "Ignored"

# The watches of Jobs and other owners may trail that of their pods.
_OWNER_LAG_SECONDS = 1.0
# At its start the operator sees every pod, and has told those that are older than this already.
_NEW_SECONDS = 600.0


class Notices:
    def __init__(self, client: Client, mirror: Mirror, scheduler: str) -> None:
        self._client, self._mirror, self._scheduler = client, mirror, scheduler
        self._keys: dict[str, tuple[Key, ...]] = {}
        self.queue = WorkQueue("notice to", self._tell, 1)

    def new_pod(self, pod: Pod) -> None:
        metadata, created = pod.metadata, pod.metadata.creation_timestamp
        if pod.spec.node_name and created and time.time() - created.timestamp() > _NEW_SECONDS:
            return
        key = claim_key(metadata.namespace, metadata.uid)
        keys = keys_of_pod(pod)
        if (metadata.controller and metadata.controller.kind == "Job") or membership_of(pod):
            self._keys[key] = keys
            self.queue.add_after(key, _OWNER_LAG_SECONDS)
        elif keys:
            self._keys[key] = keys
            self.queue.add(key)

    async def _tell(self, key: str) -> None:
        pod, keys = self._mirror.pods.get(key), self._keys.get(key, ())
        if pod:
            messages = self._mirror.roster.slips_of_job(pod)
            if pod.asks_for(self._scheduler) or pod.cards is not None:
                owner = self._mirror.roster.owner_of(pod)
                messages += [message for _, message in slips(keys)]
                messages += owner.ignored if owner else ()
            elif only_we_read(keys) and not (pod.node and self._mirror.ledger.is_managed(pod.node)):
                messages.append(wrong_scheduler(only_we_read(keys)[0], pod.scheduler, self._scheduler))
            for message in messages:
                await warn(self._client, pod.reference, IGNORED, message, {"component": FIELD_MANAGER})
        self._keys.pop(key, None)
