#!/usr/bin/env bash
# Generates client/, config/ and the deep copies from apis/. duck-gen init
# writes such a script for a module of your own.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
rm -rf client config

pkg=$(go list -m)/examples/knative
api=$pkg/apis/deploy/v1alpha1

go run github.com/duckwatch/duckwatch/cmd/duck-gen --output-dir client/ducks --output-pkg "$pkg/client/ducks" \
  --rbac-dir config/ducks --label-domain duck.example.com ./apis/duck

go tool deepcopy-gen --output-file zz_generated.deepcopy.go "$api"
go tool client-gen --input-base "$pkg/apis" --input deploy/v1alpha1 --clientset-name versioned \
  --output-dir client/clientset --output-pkg "$pkg/client/clientset"
go tool lister-gen --output-dir client/listers --output-pkg "$pkg/client/listers" "$api"
go tool informer-gen --output-dir client/informers --output-pkg "$pkg/client/informers" \
  --versioned-clientset-package "$pkg/client/clientset/versioned" --listers-package "$pkg/client/listers" "$api"
go tool injection-gen --output-dir client/injection --output-package "$pkg/client/injection" \
  --versioned-clientset-package "$pkg/client/clientset/versioned" --listers-package "$pkg/client/listers" \
  --external-versions-informers-package "$pkg/client/informers/externalversions" \
  --go-header-file /dev/null --input-dirs "$api"
../../hack/controller-gen.sh crd paths="$api" output:crd:dir=config/crd
