"""Runs Audits, and carries out their ActionPlans by moving pods into room that is held for them."""
