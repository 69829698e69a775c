name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache@v4
        with:
          path: ~/.cache/skep
          key: skep-${{ hashFiles('images/**') }}
      - name: Allow KVM and user namespaces
        run: |
          if [ -e /dev/kvm ]; then sudo chmod 666 /dev/kvm; fi
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
