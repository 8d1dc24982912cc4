# Builds the command for Linux, macOS and Windows, as wheels and as npm packages, and attaches them to a
# draft release. It publishes to no registry. This workflow has not run yet.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { system: linux-x64, os: ubuntu-24.04 }
          - { system: linux-arm64, os: ubuntu-24.04-arm }
          - { system: darwin-x64, os: macos-15-intel }
          - { system: darwin-arm64, os: macos-15 }
          - { system: win32-x64, os: windows-2025 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: PyO3/maturin-action@v1
        with:
          maturin-version: v1.17.2
          rust-toolchain: "1.95"
          working-directory: packaging/python
          # On Linux it builds in a container, for systems with glibc 2.28 or newer.
          manylinux: "2_28"
          args: --release --locked --strip --out ../../dist
      - name: Install the wheel, and have it make a call
        run: |
          python -m pip install dist/*.whl mcp==2.4.1
          mcplane call add a=2 b=3 -- python tests/peers/server.py | grep 5
          python -m zipfile --extract dist/*.whl wheel
          mkdir -p "dist/$SYSTEM"
          cp wheel/*.data/scripts/mcplane* "dist/$SYSTEM"
        env:
          SYSTEM: ${{ matrix.system }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.system }}
          path: dist

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Make the npm packages
        run: |
          builds=()
          for program in dist/*/mcplane*; do
            builds+=("$(basename "$(dirname "$program")")=$program")
          done
          node packaging/npm/pack.js dist "${builds[@]}"
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: dist/*.*
      - if: github.ref_type == 'tag'
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag dist/*.whl dist/*.tgz
        env:
          GH_TOKEN: ${{ github.token }}
