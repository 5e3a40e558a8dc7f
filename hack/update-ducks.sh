#!/usr/bin/env bash
# Generates the shipped duck packages and their ClusterRoles.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

out=pkg/client/injection/ducks
rm -rf "$out" config/ducks

# Where Knative has a label for a duck type, kinds that carry it are opted in.
go run ./cmd/duck-gen \
  --types Addressable,AuthStatus,Conditioned,CronJob,KResource,PodSpecable,Source \
  --output-dir "$out" --output-pkg "$(go list -m)/$out" \
  --rbac-dir config/ducks --role-prefix duckwatch- --label-domain duckwatch.dev \
  --label Addressable=duck.knative.dev/addressable \
  --label PodSpecable=duck.knative.dev/podspecable \
  --label Source=duck.knative.dev/source \
  knative.dev/pkg/apis/duck/v1 ./pkg/apis/duck/v1
