#!/usr/bin/env bash
# Generates the deep copies and config/crd from api/, and config/rbac from controller/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
rm -rf api/*/zz_generated.*.go config/crd config/rbac

../../hack/controller-gen.sh object crd paths=./api/... output:crd:dir=config/crd
../../hack/controller-gen.sh rbac:roleName=stack-controller paths=./controller output:rbac:dir=config/rbac
