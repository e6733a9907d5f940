#!/usr/bin/env bash
# Fails if a public name is missing from its header's rows in docs/reference.md.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# The Name column, from the row that links to the header until the next that links to one.
listed_under() {
  awk -F '|' -v link="(../$1)" '$2 ~ /\.h\)/ { ours = index($2, link) } ours { print $3 }' \
    docs/reference.md
}

status=0
while read -r header; do
  listed=$(listed_under "$header")
  while read -r name; do
    grep -qw "$name" <<<"$listed" && continue
    echo "docs/reference.md lacks $name, from $header"
    status=1
  done < <(awk -f tests/docs/public_names.awk "$header")
done < <(find {bench/library,fiberio,reactor,schedulers,timers}/include -name '*.h' \
  -not -path '*/detail/*')
exit "$status"
