#!/usr/bin/env bash
# Runs the programs that this folder's project has built in the given folder.
set -euo pipefail
cd "${1:?usage: check.sh BUILD_FOLDER}"

fail() {
  printf 'bench: %s\n%s\n' "$*" "$output" >&2
  exit 1
}

# run STATUS COMMAND...: keeps the output of a command that must end with that status.
run() {
  local status=0
  output=$("${@:2}" --rounds=1 2>&1) || status=$?
  ((status == $1)) || fail "${*:2} ended with $status, not $1"
}

shows() { grep -qE -- "$1" <<<"$output" || fail "nothing matches: $1"; }
fits_the_page() { (($(wc -L <<<"$output") <= 100)) || fail "a line is wider than 100 columns"; }

figure=' +[0-9.]+'

# The user's policy has a figure in every row, and so do a built-in one and any floor.
run 0 ./manual --benchmark_filter='/(sticky|deadline|floor)/'
shows '^Work +Unit +sticky +deadline +floor$'
shows "^Yield among 2 fibers +ns($figure){3}$"
shows "^Yield among 1000 fibers +ns($figure){2} +-$"
shows "^Round trip over two channels +ns($figure){2} +-$"
for cause in 'from a thread' 'by descriptor' 'by timer'; do
  shows "^Wakeup $cause, p99 +us($figure){3}$"
done

run 0 ./odd_policies sound a-name-that-is-too-long-to-share-a-table --benchmark_filter=round-trip
shows '^Work +Unit +sticky +fifo +work-stealing +fd-affinity'
shows '^Work +Unit +a-name-that'
fits_the_page

# A run that fails leaves the others alone.
run 1 ./odd_policies starving mine --benchmark_filter='^yield/2/(mine|floor)'
shows '^FAILED yield/2/mine: yielding fibers did not take turns'
shows "^Yield among 2 fibers +ns$figure$"
run 1 ./odd_policies null mine --benchmark_filter='^yield/2/mine'
shows '^FAILED yield/2/mine: .*returned null'

run 1 ./odd_policies empty mine
shows "'mine' has no function"
run 1 ./odd_policies sound fifo
shows "'fifo' is taken"
run 1 ./odd_policies sound 'my policy'
shows "name must be .* not 'my policy'"
run 1 ./manual spawn
shows "unexpected argument 'spawn'"

output=$(ldd ./manual)
! grep -qE 'boost_fiber|libuv' <<<"$output" || fail "fiberio::bench brought a peer along"
