#!/usr/bin/env bash
# Regenerates everything that is derived from API types. It works on the tree
# that it lies in, from any directory.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."

export GOWORK=off
module=$(go list -m)
api=$module/pkg/apis/duckwatch/v1alpha1
client=$module/pkg/client

# Old output goes first, so that nothing outlives the type it was made for.
rm -rf pkg/client/{clientset,listers,informers} pkg/client/injection/{client,informers,reconciler} config/crd
find pkg/apis -name 'zz_generated.*.go' -delete

go tool deepcopy-gen --go-header-file /dev/null --output-file zz_generated.deepcopy.go ./pkg/apis/...

go tool client-gen --go-header-file /dev/null \
  --input-base "$module/pkg/apis" --input duckwatch/v1alpha1 --clientset-name versioned \
  --output-dir pkg/client/clientset --output-pkg "$client/clientset"

go tool lister-gen --go-header-file /dev/null \
  --output-dir pkg/client/listers --output-pkg "$client/listers" "$api"

go tool informer-gen --go-header-file /dev/null \
  --versioned-clientset-package "$client/clientset/versioned" --listers-package "$client/listers" \
  --output-dir pkg/client/informers --output-pkg "$client/informers" "$api"

go tool injection-gen --go-header-file /dev/null --input-dirs "$api" \
  --versioned-clientset-package "$client/clientset/versioned" --listers-package "$client/listers" \
  --external-versions-informers-package "$client/informers/externalversions" \
  --output-dir pkg/client/injection --output-package "$client/injection"

hack/controller-gen.sh crd paths="$api" output:crd:dir=config/crd

hack/update-ducks.sh
examples/knative/generate.sh
examples/stack/generate.sh
