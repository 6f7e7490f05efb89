name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      # The components and the builds take over 20 GB.
      - name: Free the disk
        run: sudo rm -rf /usr/local/lib/android /usr/local/.ghcup /usr/share/dotnet /opt/hostedtoolcache

      # Some tests give up root.
      - name: Allow perf_event_open and user namespaces
        run: sudo sysctl kernel.perf_event_paranoid=2 kernel.apparmor_restrict_unprivileged_userns=0

      # The tests install Debian's packages, and Ubuntu has Chromium only as a snap. They also make
      # namespaces and cgroups, which takes --privileged.
      - name: Run .ci/run on Debian 12
        run: |
          docker run --rm --init --privileged --cgroupns=host --shm-size=2g \
            --volume "$PWD:/kernspan" --workdir /kernspan rust:1.95.0-bookworm bash -ec '
              apt-get update
              apt-get install --yes --no-install-recommends python3-dev python3-venv valgrind zstd
              rustup component add clippy rustfmt
              git config --global safe.directory /kernspan
              .ci/run'
