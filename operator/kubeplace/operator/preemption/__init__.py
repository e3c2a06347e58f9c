"""Makes room on a full cluster for gangs and for pods that may preempt. `kubeplace.scheduling` decides."""
