#!/usr/bin/env bash
# Fails if a module includes its way back to itself or into a higher layer, or if a folder is
# crowded. A module is the headers and the source that share a name.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

layers="timers schedulers reactor base context worker wait task runtime sync blocking io file streams process callbacks net simulation"
tools="asio debug hooks testing tls" # These are above the rest, and none may use another.
most_modules=20

mapfile -t files < <(find timers schedulers reactor fiberio -name '*.h' -o -name '*.cc' | sort)

# tsort refuses a graph that has a cycle. The order of the layers is part of that graph, so an
# include that leads upward closes a cycle too.
awk -v layers="$layers" -v tools="$tools" -v most="$most_modules" -f tests/layers/graph.awk \
  "${files[@]}" | tsort >/dev/null
