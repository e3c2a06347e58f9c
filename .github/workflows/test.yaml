name: test
on:
  push: {branches: [main]}
  pull_request:
permissions:
  contents: read

jobs:
  sandbox:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        include:
        - {kubernetes: "1.29", python: "3.11"}
        # This Python is the image's, as tests/test_workflow.py checks.
        - {kubernetes: "1.34", python: "3.13"}
    steps:
    - uses: actions/checkout@v4
      # The upgrade test takes the released commits from the history.
      with: {fetch-depth: 0}
    - uses: actions/setup-python@v5
      with: {python-version: "${{ matrix.python }}"}
    # The runner's image has the chromium that the console's tests need. They fail without one.
    - run: .ci/run
      env: {KUBEPLACE_KUBERNETES: "${{ matrix.kubernetes }}", PYTHON: "python${{ matrix.python }}"}

  kind:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v4
    - uses: helm/kind-action@v1
      with: {install_only: true}
    - run: make kind-test
