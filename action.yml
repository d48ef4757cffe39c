name: cudamend
description: Checks that a project's pins work on the given GPUs, and annotates the lines at fault
inputs:
  gpus:
    description: The GPUs that the project should run on, with commas between them, such as "T4, A100, RTX 5090"
    required: true
  project:
    description: The project's folder, or one of its files
    default: .
  driver:
    description: The driver's version, such as 550.54.15. Without it, the driver rules nothing out
  os:
    description: linux, windows or wsl
    default: linux
runs:
  using: composite
  steps:
    - uses: actions/cache/restore@v4
      id: cache
      with:
        path: ${{ runner.temp }}/cudamend
        key: cudamend-${{ runner.os }}-${{ runner.arch }}-${{ env.CUDAMEND_REF }}
      env:
        CUDAMEND_REF: ${{ github.action_ref || github.sha }}
    - if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      run: cargo install --locked --path "$GITHUB_ACTION_PATH/crates/cudamend" --root "$RUNNER_TEMP/cudamend"
    # Saved before the check, since `actions/cache` saves nothing when a job fails.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/cudamend
        key: ${{ steps.cache.outputs.cache-primary-key }}
    # The inputs go through variables, so that they stay text.
    - shell: bash
      env:
        GPUS: ${{ inputs.gpus }}
        PROJECT: ${{ inputs.project }}
        DRIVER: ${{ inputs.driver }}
        SYSTEM: ${{ inputs.os }}
      run: >-
        "$RUNNER_TEMP/cudamend/bin/cudamend" check --format github
        "--project=$PROJECT" "--gpu=$GPUS" "--os=$SYSTEM" ${DRIVER:+"--driver=$DRIVER"}
