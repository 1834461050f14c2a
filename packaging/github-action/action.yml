name: KTransformers preflight
description: Check that a KTransformers environment will work, build its kernels and run the smoke test.

inputs:
  python:
    description: The interpreter, or the environment's folder. By default kt.toml's, or the active one.
    default: ""
  arch:
    description: Targets, such as sm89,avx2. A GPU target is judged as though it were present.
    default: ""
  model:
    description: A model folder, GGUF file or cached Hugging Face id.
    default: ""
  require:
    description: What must be present, such as gpu,install.
    default: ""
  fail-on:
    description: Set to warning to fail on warnings too.
    default: ""
  args:
    description: More arguments for kt preflight, one a line.
    default: ""
  working-directory:
    description: Where to run, and so where kt.toml is looked for.
    default: "."
  executable:
    description: A kt-preflight that is already installed. By default this action's own is compiled with cargo.
    default: ""

outputs:
  status:
    description: ready, blocked or undecided; empty if kt could not run.
    value: ${{ steps.preflight.outputs.status }}
  json:
    description: The path of the JSON report.
    value: ${{ steps.preflight.outputs.json }}
  junit:
    description: The path of the JUnit report.
    value: ${{ steps.preflight.outputs.junit }}

runs:
  using: composite
  steps:
    - name: Install kt
      if: inputs.executable == ''
      shell: bash
      run: >-
        cargo install --locked --no-default-features
        --path "$GITHUB_ACTION_PATH/../.." --root "$RUNNER_TEMP/kt"

    # Inputs travel as variables, so that none is ever read as shell code.
    - name: Run kt preflight
      id: preflight
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_ARCH: ${{ inputs.arch }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_REQUIRE: ${{ inputs.require }}
        INPUT_FAIL_ON: ${{ inputs.fail-on }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_EXECUTABLE: ${{ inputs.executable }}
      run: bash "$GITHUB_ACTION_PATH/preflight.sh"
