name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    name: ${{ matrix.name }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - name: static
            targets: vet lint verify-codegen verify-api verify-tidy
          - name: test
            targets: test
          - name: programs
            targets: demo bench-smoke test-outside
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # verify-api reads the released commit
      - uses: actions/setup-go@v6
        with:
          go-version: "1.26"
          cache-dependency-path: "**/go.sum"
      - uses: actions/cache@v4
        with:
          path: |
            bin/etcd
            bin/golangci-lint
            bin/kube-apiserver
          key: bin-${{ runner.os }}-${{ runner.arch }}-${{ matrix.name }}-${{ hashFiles('hack/controlplane/**', 'Makefile') }}
      - run: make --keep-going ${{ matrix.targets }}
