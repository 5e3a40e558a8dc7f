#!/usr/bin/env bash
# Generates the deep copies and config/crd from api/, and config/rbac from controller/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
rm -rf api/*/zz_generated.*.go config/crd config/rbac

go tool controller-gen object crd paths=./api/... output:crd:dir=config/crd
go tool controller-gen rbac:roleName=stack-controller paths=./controller output:rbac:dir=config/rbac
