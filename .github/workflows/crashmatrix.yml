# Runs the repros every day, and opens or updates one issue when something changes.
name: crashmatrix

on:
  # In a public repository, GitHub switches this off after 60 days without activity.
  schedule:
    - cron: "23 4 * * *"
  workflow_dispatch:

permissions: {}

# Each run is compared with the one before it.
concurrency: crashmatrix

env:
  # SETTING: what pip installs crashmatrix from: "git+https://HOST/PATH@COMMIT", a wheel or a folder.
  # It is not on PyPI, so its bare name could bring somebody else's code.
  CRASHMATRIX_SOURCE: "."

jobs:
  # Settles what `3.13` or `latest` means today, once for all shards.
  plan:
    strategy:
      fail-fast: false
      matrix:
        arch: [x86_64, aarch64]
    runs-on: ${{ matrix.arch == 'aarch64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 30
    permissions:
      contents: read
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install crashmatrix
        run: python -m pip install "${CRASHMATRIX_SOURCE:?set it at the top of this workflow}"
      - name: Plan
        run: >-
          crashmatrix list --set full --set prerelease --for-arch "$ARCH"
          --write-pins "$RUNNER_TEMP/pins/$ARCH.json"
      - uses: actions/upload-artifact@v6
        with:
          name: pins-${{ matrix.arch }}
          path: ${{ runner.temp }}/pins
          overwrite: true

  # Each architecture runs its own cells natively, so no cell runs twice and none is emulated.
  run:
    needs: plan
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        arch: [x86_64, aarch64]
        shard: [1, 2]
    runs-on: ${{ matrix.arch == 'aarch64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 200
    permissions:
      contents: read
    env:
      ARCH: ${{ matrix.arch }}
      SHARD: ${{ matrix.shard }}
      SHARDS: 2
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install crashmatrix
        run: python -m pip install "${CRASHMATRIX_SOURCE:?set it at the top of this workflow}"
      - uses: actions/download-artifact@v6
        with:
          name: pins-${{ matrix.arch }}
          path: ${{ runner.temp }}/pins
      - uses: actions/cache@v5
        with:
          path: ~/.cache/crashmatrix
          key: crashmatrix-cache-${{ matrix.arch }}-${{ matrix.shard }}-${{ github.run_id }}
          restore-keys: crashmatrix-cache-${{ matrix.arch }}-${{ matrix.shard }}-
      - name: Run
        # The report job decides what is news, and misses any cell that has no result.
        continue-on-error: true
        timeout-minutes: 180
        run: >-
          crashmatrix run --set full --set prerelease --for-arch "$ARCH"
          --pins "$RUNNER_TEMP/pins/$ARCH.json" --shard "$SHARD/$SHARDS"
          --results "$RUNNER_TEMP/shards" --name "$ARCH-$SHARD"
      - uses: actions/upload-artifact@v6
        with:
          name: shard-${{ matrix.arch }}-${{ matrix.shard }}
          path: ${{ runner.temp }}/shards
          if-no-files-found: error
          overwrite: true
      - name: Keep the cache small
        run: crashmatrix cache prune --days 7

  # The only job that may write, and it runs no repro.
  report:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      actions: read
      contents: read
      issues: write
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install crashmatrix
        run: python -m pip install "${CRASHMATRIX_SOURCE:?set it at the top of this workflow}"
      - uses: actions/download-artifact@v6
        with:
          pattern: pins-*
          merge-multiple: true
          path: ${{ runner.temp }}/pins
      - uses: actions/download-artifact@v6
        with:
          pattern: shard-*
          merge-multiple: true
          path: ${{ runner.temp }}/shards
      # The state is an artifact, since GitHub evicts caches to make room for the shards' large ones.
      # A run that had news has failed, so its artifact counts too. One from a fork never does.
      - name: Find the last state
        id: state
        env:
          GITHUB_TOKEN: ${{ github.token }}
          DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        run: |
          curl --fail --silent --show-error --retry 3 --output "$RUNNER_TEMP/states.json" \
            --header "Authorization: Bearer $GITHUB_TOKEN" \
            "$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/artifacts?name=watch-state&per_page=100"
          jq --raw-output --arg branch "$GITHUB_REF_NAME" --arg default "$DEFAULT_BRANCH" '
            .artifacts
            | map(select(.expired | not))
            | map(select(.workflow_run | .head_repository_id == .repository_id))
            | map(select(.workflow_run.head_branch | IN($branch, $default)))
            | max_by([.workflow_run.head_branch == $branch, .created_at])
            | "run=\(.workflow_run.id // "")"
          ' "$RUNNER_TEMP/states.json" >> "$GITHUB_OUTPUT"
      - uses: actions/download-artifact@v6
        if: ${{ steps.state.outputs.run }}
        with:
          name: watch-state
          path: ~/.local/state/crashmatrix
          run-id: ${{ steps.state.outputs.run }}
          github-token: ${{ github.token }}
      # An earlier version of this workflow kept the state in the cache.
      - uses: actions/cache/restore@v5
        if: ${{ !steps.state.outputs.run }}
        with:
          path: ~/.local/state/crashmatrix
          key: crashmatrix-state-
          restore-keys: crashmatrix-state-
      - name: Tell what is new
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: >-
          crashmatrix watch "$RUNNER_TEMP/shards" --issue
          --pins "$RUNNER_TEMP/pins/x86_64.json" --pins "$RUNNER_TEMP/pins/aarch64.json"
          --state ~/.local/state/crashmatrix/known.json
          --merged "$RUNNER_TEMP/report/run.jsonl" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: watch-state
          path: ~/.local/state/crashmatrix/known.json
          include-hidden-files: true
          overwrite: true
      - name: Report
        if: ${{ !cancelled() }}
        run: |
          cd "$RUNNER_TEMP/report"
          crashmatrix report run.jsonl --format markdown >> "$GITHUB_STEP_SUMMARY"
          crashmatrix report run.jsonl --format html --output report.html
          crashmatrix report run.jsonl --format junit --output junit.xml
      - uses: actions/upload-artifact@v6
        if: ${{ !cancelled() }}
        with:
          name: report
          path: ${{ runner.temp }}/report
          overwrite: true
