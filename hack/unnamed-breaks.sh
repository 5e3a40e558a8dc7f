#!/usr/bin/env bash
# Prints those of apidiff's incompatible changes, read from standard input, that
# the changelog's Unreleased section does not name in backquotes.
# Usage: unnamed-breaks.sh CHANGELOG
set -euo pipefail

unreleased=$(awk '/^## / { inside = $0 == "## Unreleased" } inside' "$1")

while IFS= read -r change; do
  # "- package example.com/m/pkg/a/b: removed" is named as pkg/a/b, and
  # "- ./pkg/a/b.(*T[X]).Method: changed from ..." as b.T.Method.
  name=$(sed -E 's/(: |, method set of ).*//; s/\[[^]]*\]|[(*)]//g; s#^- package .*/(pkg/.*)#\1#; s#^- .*/##' <<<"$change")
  grep -qF -- "\`$name\`" <<<"$unreleased" || echo "$change (name it as \`$name\`)"
done
