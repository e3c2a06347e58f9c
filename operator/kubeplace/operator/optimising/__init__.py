"""Reservations, Audits and ActionPlans: room that is held, and pods that are moved into it."""
