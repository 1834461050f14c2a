#!/usr/bin/env bash
# The action's last step: runs `kt preflight`, publishes its reports and passes on its exit status.
set -euo pipefail

reports=$(mktemp -d "$RUNNER_TEMP/kt-reports.XXXXXX")
command=(
    "${INPUT_EXECUTABLE:-$RUNNER_TEMP/kt/bin/kt-preflight}" preflight --format github
    --report "json=$reports/report.json"
    --report "junit=$reports/junit.xml"
    --report "markdown=$reports/summary.md"
)

add_option() {
    if [ -n "$2" ]; then command+=("$1=$2"); fi
}
add_option --python "${INPUT_PYTHON:-}"
add_option --arch "${INPUT_ARCH:-}"
add_option --model "${INPUT_MODEL:-}"
add_option --require "${INPUT_REQUIRE:-}"
add_option --fail-on "${INPUT_FAIL_ON:-}"
while IFS= read -r argument; do
    if [ -n "$argument" ]; then command+=("$argument"); fi
done <<<"${INPUT_ARGS:-}"

code=0
"${command[@]}" || code=$?

case $code in
    0) status=ready ;;
    1) status=blocked ;;
    3) status=undecided ;;
    *) exit "$code" ;;
esac
cat "$reports/summary.md" >>"$GITHUB_STEP_SUMMARY"
{
    echo "status=$status"
    echo "json=$reports/report.json"
    echo "junit=$reports/junit.xml"
} >>"$GITHUB_OUTPUT"
exit "$code"
