"""Keeps the rooms of each Reservation held, from its start until it is taken or expires."""
