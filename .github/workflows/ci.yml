name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  dev:
    name: ./dev ${{ matrix.command }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        command: [test, test asan, lint]
    env:
      CCACHE_MAXSIZE: 1G
      # The Python environment is left out, since with PyTorch it takes gigabytes.
      CACHED: |
        ~/.cache/atb/clang-tidy
        ~/.cache/atb/exports
        ~/.cache/atb/mypy
        ~/.cache/ccache
        ~/.cache/huggingface
        ~/.cache/pocl
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/cache/restore@v5
        with:
          path: ${{ env.CACHED }}
          key: ${{ matrix.command }}-${{ github.sha }}
          restore-keys: ${{ matrix.command }}-
      - run: ./dev ${{ matrix.command }}
      # After a failure too, so that the fix does not compile everything again.
      - if: ${{ !cancelled() }}
        uses: actions/cache/save@v5
        with:
          path: ${{ env.CACHED }}
          key: ${{ matrix.command }}-${{ github.sha }}
