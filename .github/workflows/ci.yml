name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 350
    strategy:
      fail-fast: false
      matrix:
        target: >-
          ${{ fromJSON((github.event_name == 'push' || github.event_name == 'pull_request')
          && '["test", "test-install"]' || '["test-all", "planner", "demo"]') }}
    steps:
      - uses: actions/checkout@v4
      - run: make ${{ matrix.target }}
      - if: matrix.target == 'test-install'
        uses: actions/upload-artifact@v4
        with:
          name: dist
          path: target/dist
