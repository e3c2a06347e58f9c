"""Serves the entry point that the argument names: an empty line once it is loaded, then a line for each."""

import json
import os
import sys
from importlib.metadata import entry_points

GROUP = "kubeplace.plugins"


def main(name: str) -> None:
    # What a plugin prints goes to the log, not into its answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def fail(error: Exception) -> None:
        print(json.dumps({"error": f"{type(error).__name__}: {error}"}), file=answers)

    try:
        found = entry_points(group=GROUP, name=name)
        if not found:
            raise LookupError(f"no installed package has the entry point {name} in {GROUP}")
        function = found[name].load()
    except Exception as error:
        fail(error)
        return
    print(file=answers)
    for line in sys.stdin.buffer:
        try:
            print(json.dumps(function(**json.loads(line)), allow_nan=False), file=answers)
        except Exception as error:
            fail(error)


if __name__ == "__main__":
    main(sys.argv[1])
