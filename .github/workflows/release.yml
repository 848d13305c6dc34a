name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: rust:1.95-bookworm
      # ci/dist-check makes mounts and traces a program.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v7
      - run: apt-get update && apt-get install --yes debootstrap
      - run: ci/setup && ci/dist && ci/dist-check
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: |
            target/dist/sdt[-_]tools*
            target/dist/SHA256SUMS

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes sdt[-_]tools* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
