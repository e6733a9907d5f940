#!/usr/bin/env bash
# Fails if a relative link in the manual leads to no file, or to no heading in it.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

# Leaves out code blocks, where a lambda looks like a link and a comment like a heading.
prose() { awk '/^ *```/ { code = !code } !code' "$1"; }
links() { prose "$1" | grep -oP '\]\(\K[^):]+(?=\))'; }
anchors() { prose "$1" | sed -nE 's/^#+ //p' | tr 'A-Z ' 'a-z-' | tr -cd 'a-z0-9_\n-'; }

status=0
for page in ./*.md docs/*.md bench/*.md; do
  while IFS='#' read -r path anchor; do
    target=$(dirname "$page")/${path:-$(basename "$page")}
    if [[ ! -e $target ]]; then
      echo "$page: there is no $path"
      status=1
    elif [[ $anchor ]] && ! grep -qxF -- "$anchor" <(anchors "$target"); then
      echo "$page: there is no heading for $path#$anchor"
      status=1
    fi
  done < <(links "$page")
done
exit "$status"
