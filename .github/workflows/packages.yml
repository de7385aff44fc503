name: Packages

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_call:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    container: debian:12
    timeout-minutes: 60
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates git
      - uses: actions/checkout@v5
      - uses: ./.github/actions/prepare
      - run: make packages
      - run: make test-packages
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: build/packages/out/*
          if-no-files-found: error

  platforms:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 120
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates git
      - uses: actions/checkout@v5
      - uses: ./.github/actions/prepare
      - run: tools/setup.sh --platforms
      - run: make windows CMAKE_FLAGS=-DGESSO_CUDA=REQUIRED
      - run: make test-platforms
      - uses: actions/upload-artifact@v4
        with:
          name: windows
          path: build/packages/*.zip
          if-no-files-found: error
