name: Fuzz

on:
  schedule:
    - cron: "17 3 * * 2"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  fuzz:
    runs-on: ubuntu-24.04
    container: debian:12
    timeout-minutes: 90
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates git
      - uses: actions/checkout@v5
      - uses: ./.github/actions/prepare
      - run: apt-get install -y -qq --no-install-recommends clang libclang-rt-dev llvm
      - run: make --keep-going -j4 fuzz
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: inputs
          path: build/fuzz/runs/*/*-*
