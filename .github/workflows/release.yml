name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install the toolchains
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
      - name: Build
        env:
          CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER: aarch64-linux-gnu-gcc
        run: cargo xtask dist --target x86_64-unknown-linux-gnu --target aarch64-unknown-linux-gnu
      - name: Check that both builds run, and are the tagged version
        run: |
          expected="osupgrade-agent ${GITHUB_REF_NAME#v}"
          test "$(target/x86_64-unknown-linux-gnu/release/osupgrade-agent --version)" = "$expected"
          test "$(qemu-aarch64 target/aarch64-unknown-linux-gnu/release/osupgrade-agent --version)" = "$expected"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
