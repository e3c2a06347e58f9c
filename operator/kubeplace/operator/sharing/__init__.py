"""A full cluster: gangs, preemption, and what each tenant holds. `kubeplace.planning.sharing` decides."""
