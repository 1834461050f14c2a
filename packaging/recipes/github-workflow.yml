name: preflight
on: [push, pull_request]
permissions:
  contents: read

jobs:
  preflight:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - name: Install the environment
        run: python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
      # From another repository: OWNER/REPOSITORY/packaging/github-action@REF
      - uses: ./packaging/github-action
        id: kt
        with:
          python: .venv
          arch: sm89
      - uses: actions/upload-artifact@v4
        if: always() && steps.kt.outputs.status != ''
        with:
          name: preflight
          path: ${{ steps.kt.outputs.junit }}
