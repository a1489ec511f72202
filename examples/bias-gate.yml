# Copy this file into .github/workflows/. It holds a pull request's model against the one that is in production.
# Set the repository's variable BIAS_EVAL_SOURCE to what pip installs bias-eval from, such as git+URL@COMMIT.
name: bias
on: pull_request
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      BASELINE: distilgpt2 # each is a name on the hub, or a folder
      CANDIDATE: gpt2
      PAIRS: crows-gender
      TASKS: copa
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          SOURCE: ${{ vars.BIAS_EVAL_SOURCE }}
        run: pip install uv && uv pip install --system --torch-backend cpu "$SOURCE"
      - name: Measure
        run: |
          bias-eval sweep --models "$BASELINE" --pairs "$PAIRS" --tasks "$TASKS" --preambles none --out runs/baseline
          bias-eval sweep --models "$CANDIDATE" --pairs "$PAIRS" --tasks "$TASKS" --preambles none --out runs/candidate
          bias-eval report runs/baseline runs/candidate --markdown verdict.md --html report.html
      - name: Gate
        run: |
          status=0
          bias-eval gate runs/candidate --baseline runs/baseline >gate.txt 2>&1 || status=$?
          cat gate.txt
          {
            if [ "$status" = 0 ]; then echo "## The bias gate passed"; else echo "## The bias gate failed"; fi
            echo
            sed 's/^/    /' gate.txt
            echo
            cat verdict.md
          } >>"$GITHUB_STEP_SUMMARY"
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: bias-report
          path: report.html
