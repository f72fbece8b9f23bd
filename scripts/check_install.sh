#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and from a git URL, and runs the demo.
# Then installs the example plug-in beside it, and runs that and the conformance suite.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

python3 -m venv venv
pip=(venv/bin/python -m pip -q --disable-pip-version-check)
"${pip[@]}" wheel --no-deps -w dist "$root"

for package in dist/*.whl "git+file://$root"; do
    "${pip[@]}" install "$package"
    env -i HOME="$work" venv/bin/otel-bridge demo --quiet
    test -s otel-bridge-demo/traces-demo.jsonl
    test -s otel-bridge-demo/report.html
    rm -r otel-bridge-demo
    "${pip[@]}" uninstall -y otel-bridge
    echo "demo works, installed from $package"
done

example=$root/docs/examples/plugin
"${pip[@]}" install dist/*.whl "$example"
env -i HOME="$work" venv/bin/otel-bridge replay "$example/sample" --out acme --strict --quiet
grep -q acme.mode acme/traces*.jsonl
env -i HOME="$work" venv/bin/python -m otel_bridge.conformance acme "$example/sample"
echo "the example plug-in works"
