"""Reads what a pod asks for: its request, its priority and its gang.

The servers, the simulator and the CLI all read pods through here, so a pod means the same to each. What
cannot be read becomes an InputError that names the field.
"""
