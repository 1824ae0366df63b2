name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 45
    steps:
      # Without git the checkout is a plain archive, and .ci/run asks git for the list of sources.
      - run: apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      # micromamba installs the compilers that Debian lacks.
      - run: apt-get install -qq --no-install-recommends bzip2 curl
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run

  # The image has nvcc. No runner has a GPU, so the kernels are compiled and show as skipped.
  cuda:
    runs-on: ubuntu-24.04
    container: nvidia/cuda:13.0.0-devel-ubuntu24.04
    timeout-minutes: 45
    steps:
      - run: apt-get update -qq && apt-get install -qq --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: nvcc --version
      - run: .ci/run test cuda benchmarks

  workflow:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.7
      - run: PATH="$(go env GOPATH)/bin:$PATH" .ci/run scripts
