"""What autoscalers are told: which nodes to add, and which to keep."""
