#!/usr/bin/env bash
# Install the real servers that the tests talk to.
#
#   scripts/backends.sh [jaeger] [phoenix] [mlflow] [collector] [prometheus] [kafka] [grafana]
#                       [typescript] [chromium] [tinyproxy]
#
# With no argument it installs them all, into $OTEL_BRIDGE_BACKENDS. A part is
# rebuilt only when its pins under tests/backends/ change. Needs Go, Python, Node
# and, for Kafka, Maven with Java 17.
set -euo pipefail

pins=$(cd "$(dirname "${BASH_SOURCE[0]}")/../tests/backends" && pwd)
prefix=${OTEL_BRIDGE_BACKENDS:-/var/tmp/otel-bridge-backends}
mkdir -p "$prefix/bin" "$prefix/stamps"
prefix=$(cd "$prefix" && pwd)

# cached PART PRODUCT PIN_FILE...: run install_PART unless PRODUCT was made from these pins.
cached() {
    local part=$1 product=$prefix/$2 stamp=$prefix/stamps/$1 wanted
    shift 2
    # The recipe counts as a pin, so a changed build flag rebuilds too.
    wanted=$({ declare -f "install_$part"; cat "$@"; } | cksum)
    if [[ -e $product && -f $stamp && $(<"$stamp") == "$wanted" ]]; then
        echo "$part: up to date"
        return
    fi
    echo "$part: installing into $prefix"
    # The stamp goes first and comes back last, so an interrupted install is redone.
    rm -f "$stamp"
    "install_$part"
    echo "$wanted" >"$stamp"
}

install_jaeger() {
    go -C "$pins/jaeger" build -o "$prefix/bin/" tool
}

install_collector() {
    go -C "$pins/collector" build -ldflags=-w -o "$prefix/bin/otelcol" .
}

install_prometheus() {
    # Service discovery pulls in every cloud's SDK, and nothing here scrapes.
    go -C "$pins/prometheus" build -tags remove_all_sd -ldflags=-w -o "$prefix/bin/" tool
}

install_phoenix() {
    # Phoenix needs an older OpenTelemetry SDK than the bridge does.
    "${PYTHON:-python3}" -m venv --clear "$prefix/phoenix"
    "$prefix/phoenix/bin/pip" install --quiet --no-deps -r "$pins/phoenix-requirements.txt"
}

install_mlflow() {
    "${PYTHON:-python3}" -m venv --clear "$prefix/mlflow"
    "$prefix/mlflow/bin/pip" install --quiet --no-compile --no-deps -r "$pins/mlflow-requirements.txt"
}

install_kafka() {
    rm -rf "$prefix/kafka"
    mvn --batch-mode --quiet --file "$pins/kafka/pom.xml" dependency:copy-dependencies \
        -DoutputDirectory="$prefix/kafka" -DmarkersDirectory="$prefix/kafka"
}

install_grafana() {
    # Not Grafana itself, but the Apache-licensed packages that expand links and parse queries.
    mkdir -p "$prefix/grafana"
    cp "$pins"/grafana/{package.json,package-lock.json,.npmrc} "$prefix/grafana"
    npm ci --prefix "$prefix/grafana" --no-audit --no-fund --loglevel=error
}

install_typescript() {
    # It checks the report page's script, which is shipped as it is written.
    npm install --prefix "$prefix/typescript" --no-audit --no-fund --loglevel=error typescript@5.9.3
}

# from_debian PROGRAM PACKAGE: for a program that the tests look for on PATH.
from_debian() {
    if command -v "$1" >/dev/null; then
        echo "$1: up to date"
    elif [[ $EUID -eq 0 ]] && command -v apt-get >/dev/null; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$2"
    else
        echo "$1: not on PATH; install it to run the tests that need it" >&2
    fi
}

[[ $# -gt 0 ]] || set -- jaeger phoenix mlflow collector prometheus kafka grafana typescript chromium tinyproxy
for part in "$@"; do
    case $part in
        jaeger) cached jaeger bin/jaeger "$pins"/jaeger/go.* ;;
        phoenix) cached phoenix phoenix/bin/phoenix "$pins/phoenix-requirements.txt" ;;
        mlflow) cached mlflow mlflow/bin/mlflow "$pins/mlflow-requirements.txt" ;;
        collector) cached collector bin/otelcol "$pins"/collector/{go.*,*.go} ;;
        prometheus) cached prometheus bin/promtool "$pins"/prometheus/go.* ;;
        kafka) cached kafka kafka "$pins/kafka/pom.xml" ;;
        grafana) cached grafana grafana/node_modules "$pins"/grafana/package*.json ;;
        typescript) cached typescript typescript/node_modules /dev/null ;;
        chromium) from_debian chromium chromium ;;
        tinyproxy) from_debian tinyproxy tinyproxy-bin ;;
        *) echo "unknown part: $part" >&2; exit 2 ;;
    esac
done
