name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    container: debian:12 # for its versions of clang-format and clang-tidy
    timeout-minutes: 30
    steps:
      - run: apt-get update && apt-get install -y bzip2 ca-certificates curl git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$PWD"
      - run: scripts/lint

  sanitizers:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      # The tests run copies of the executable, which no AppArmor profile covers.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/test --sanitize
      - run: scripts/fuzz

  debian:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        release: [bookworm, trixie]
        part: [clone, tarball, arm64]
        include:
          - { release: bookworm, part: readme }
    steps:
      - uses: actions/checkout@v4
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: sudo scripts/check-install --release=${{ matrix.release }} ${{ matrix.part }}

  # With the user namespace restriction on, the example works only through the package's AppArmor
  # profile.
  ubuntu:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=1
      - run: scripts/deb
      - run: sudo apt-get install -y ./build/sandpit_*.deb
      - run: python3 examples/first_exchange.py /usr/bin/sandpit
      - name: The same program, with no profile, is refused
        run: build/sandpit doctor | grep AppArmor
      - uses: actions/upload-artifact@v4
        with:
          name: deb-${{ matrix.runner }}
          path: build/sandpit_*.deb
