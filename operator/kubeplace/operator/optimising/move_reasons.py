"""A move's reason as the moved pod's tenant may read it.

An ActionPlan is for administrators, and stores each reason as a text with full names. That text is all that
is left when the move is carried out, and a plugin may have written it, so names are found by their form.
"""

import re

from kubeplace.api.audits import Move
from kubeplace.placement.keys import ANOTHER_TENANT

# A `namespace/name`. A gang's name may have spaces, and ends the reason. A label's prefix has a dot.
_NAME = re.compile(r"the gang ([a-z0-9-]+)/.+|(?<![\w./-])([a-z0-9-]+)/[^\s,]+")


def reason_for_its_tenant(goal: str, move: Move) -> str:
    """Return the move's reason with "another tenant" for each pod or gang of another namespace."""
    # Its reasons are the administrator's own rules, and name no other pod.
    if goal == "compliance":
        return move.reason
    return _NAME.sub(lambda name: name[0] if move.namespace in name.groups() else ANOTHER_TENANT, move.reason)
