name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      matrix:
        script: [.ci/run, ci/setup && ci/install, ci/api]
    container:
      image: rust:1.95-bookworm
      # uprobes, mounts and namespaces need the privileges; --init reaps orphans.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v7
        with:
          # ci/api needs the commit of the last release.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: ${{ matrix.script }}

  arm64:
    runs-on: ubuntu-24.04-arm
    timeout-minutes: 30
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    env:
      SDT_STRICT: 1
    steps:
      - uses: actions/checkout@v7
      - run: ci/setup
      - run: cargo run --locked --bin sdt-check -- run fixtures/contracts/evloop.toml
      - run: cargo test --locked --workspace --exclude evloop-unmarked --lib --test capture --test calls --test complete --test system
