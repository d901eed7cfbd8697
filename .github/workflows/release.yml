# Needs the variables REGISTRY and REGISTRY_USERNAME, and the secret REGISTRY_PASSWORD.
# docs/releasing.md describes them.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  # xtask runs only on Linux, so it gets the plugin for macOS from this job.
  macos:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-apple-darwin,x86_64-apple-darwin
      - run: cargo build --release --locked --package osupgrade-cli --target aarch64-apple-darwin --target x86_64-apple-darwin
      - run: target/aarch64-apple-darwin/release/kubectl-osupgrade --version
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: target/*-apple-darwin/release/kubectl-osupgrade
          if-no-files-found: error

  release:
    needs: macos
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: macos
          path: prebuilt
      - name: Install the toolchains
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target aarch64-unknown-linux-gnu
          sudo apt-get update
          sudo apt-get install --yes --no-install-recommends gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
      - name: Build
        env:
          CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER: aarch64-linux-gnu-gcc
          CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER: qemu-aarch64
        run: >-
          cargo xtask dist --tag "$GITHUB_REF_NAME" --registry "$REGISTRY" --prebuilt prebuilt
          --download-url "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          --target x86_64-unknown-linux-gnu --target aarch64-unknown-linux-gnu
          --target x86_64-apple-darwin --target aarch64-apple-darwin
      - name: Push the images and the chart
        env:
          REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: cargo xtask publish
      - name: Publish the files
        env:
          GH_TOKEN: ${{ github.token }}
        run: >-
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          --notes "The images and the chart are in the registry $REGISTRY. CHANGELOG.md has the upgrade steps."
          dist/*
