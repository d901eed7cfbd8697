name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    # The tests unpack Debian's kernel and bootloaders, and run a real kubelet on loop devices.
    container:
      image: rust:1.95-bookworm
      options: --privileged --volume /dev:/dev
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
          # The slow tests build the last release from the history.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$PWD"
      - run: apt-get update && apt-get install --yes --no-install-recommends iproute2
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Cache the compiled dependencies
        uses: Swatinem/rust-cache@v2
        with:
          # The nightly run also has a release build, which the others need not download.
          key: ${{ github.event_name == 'schedule' && 'all' || 'quick' }}
          cache-on-failure: true
      - name: Cache the test bed's tools
        uses: actions/cache@v4
        with:
          path: ~/.cache/osupgrade-testbed
          key: tools-${{ github.event_name == 'schedule' && 'all' || 'quick' }}-${{ hashFiles('tests/src/tools/**', 'tests/src/vm/packages.rs', 'examples/debian/packages') }}
      # The nightly run adds the slow tests.
      - name: Test
        env:
          ALL: ${{ github.event_name == 'schedule' && '--all' || '' }}
        run: .ci/run ${ALL:+"$ALL"}

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo xtask audit
