#!/usr/bin/env bash
# usage: check_linked.sh PROGRAM LIBRARY
# Fails if the minimal echo server has linked a feature that it does not use.
set -euo pipefail

fail() {
  echo "$*" >&2
  exit 1
}

program=$(nm --demangle --defined-only "$1")
library=$(nm --demangle --defined-only "$2")

grep -q 'fiberio::TcpListener::accept' <<<"$program" || fail "fiberio is not linked statically"
if readelf --dynamic "$1" | grep -E 'NEEDED.*(absl|boost)'; then
  fail "these are not linked statically"
fi

features=(
  'ThreadPool|run_offloaded'
  'Watcher'
  '\<Timer(::|Hub|State)'
  'post(_batch)?\(fiberio::Runtime'
  'Signal(s|Receiver)'
  'Channel'
  'run_select|SelectCase'
  'Coroutine'
)
for feature in "${features[@]}"; do
  pattern="fiberio::.*($feature)"
  # Otherwise a renamed feature would pass unseen.
  grep -qE "$pattern" <<<"$library" || fail "nothing in the library matches $feature"
  if grep -E "$pattern" <<<"$program"; then fail "these are linked, but unused"; fi
done
