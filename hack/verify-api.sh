#!/usr/bin/env bash
# Fails when a package under pkg/ has lost or changed anything that it exported
# in the given commit, unless CHANGELOG.md names it. Usage: verify-api.sh APIDIFF COMMIT
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
apidiff=$1 released=$2
module=$(go list -m)

if ! git cat-file -e "$released^{commit}"; then
  echo "The released commit $released is not in this clone: run git fetch --unshallow." >&2
  exit 1
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Both sides are copies that hold only the library, since nothing else has an API.
library=(go.mod go.sum internal pkg)
mkdir "$work/released" "$work/current"
git archive "$released" "${library[@]}" | tar -x -C "$work/released"
cp -R "${library[@]}" "$work/current"
# pkg/duck has aliases of this package's types. apidiff compares their fields only if both
# sides have the package at one path, and otherwise calls each alias changed.
mv "$work/released/internal/source" "$work/released/internal/engine/source"
find "$work/released" -name '*.go' -exec sed -i 's#/internal/source"#/internal/engine/source"#' {} +
for side in released current; do
  (cd "$work/$side" && "$apidiff" -m -w "../$side.api" "$module")
done

# apidiff passes over internal packages, and names each on standard error.
"$apidiff" -m -incompatible "$work/released.api" "$work/current.api" >"$work/changes" 2>"$work/log" ||
  { cat "$work/log" >&2; exit 1; }
# It follows duck.Option to the fields of the unexported struct that an option is
# given. No program can name that struct, so those are no part of the API.
sed '\#^- \./pkg/duck\.options\.#d' "$work/changes" | hack/unnamed-breaks.sh CHANGELOG.md >"$work/breaks"
if [ -s "$work/breaks" ]; then
  cat "$work/breaks"
  echo "These changes would break programs written against $released." >&2
  echo "Undo each, or name it under Unreleased in CHANGELOG.md, with its upgrade step." >&2
  exit 1
fi
echo "CHANGELOG.md names every break of the API of $released."
