"""The CLI with the check of a claim switched off, to show that the fault run can fail."""

from kubeplace.api.mirror import Mirror
from kubeplace.cli.main import main

if __name__ == "__main__":
    Mirror.verify = lambda *_: None
    main()
