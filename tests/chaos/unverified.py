"""The CLI with the check of a claim switched off, to show that the fault run can fail."""

from kubeplace.cli.main import main
from kubeplace.state.mirror import Mirror

if __name__ == "__main__":
    Mirror.verify = lambda *_: None
    main()
