#!/usr/bin/env bash
# Fails when a generated file is stale, missing or left over. It generates in a
# copy, so the work tree is never touched.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

cp -R go.mod go.sum cmd config examples hack internal pkg "$copy"
# All of pkg/client is generated, so a file that does not come back is extra.
rm -rf "$copy/pkg/client"
"$copy/hack/update-codegen.sh"

drift=0
for dir in config examples pkg/apis pkg/client; do
  diff -ru "$dir" "$copy/$dir" || drift=1
done
if ((drift)); then
  echo "Generated files are out of date: run hack/update-codegen.sh." >&2
  exit 1
fi
echo "Generated files are up to date."
