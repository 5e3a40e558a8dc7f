#!/usr/bin/env bash
# Checks what the README promises about versions. Each argument is one check:
#
#   1.30       the end-to-end tests on that release, from conda-forge (needs micromamba)
#   newest     the same on the newest release of Kubernetes, built from source
#   libraries  the unit tests with the newest controller-runtime and client-go that this Go builds
#
# The control planes are kept under bin/versions.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

from_conda() {
  assets=$root/bin/versions/$1/bin
  [[ -x $assets/kube-apiserver ]] && return
  if ! command -v micromamba >/dev/null; then
    echo "Kubernetes $1 comes from conda-forge: install micromamba" >&2
    return 1
  fi
  micromamba create --yes --quiet --prefix "${assets%/bin}" --override-channels --channel conda-forge "kubernetes-server=$1"
}

# conda-forge's etcd is too old for a server to stream a watch's initial state.
with_our_etcd() { KUBEBUILDER_ASSETS='' make controlplane && ln -sf "$root/bin/etcd" "$assets/etcd"; }

# Kubernetes' module names its staging modules at v0.0.0, so each is replaced by its release.
from_source() (
  [[ -x $assets/kube-controller-manager ]] && return
  cp -R hack/controlplane "$work/controlplane" && cd "$work/controlplane" && rm go.mod go.sum && go mod init controlplane || return
  manifest=$(go list -m -f '{{.GoMod}}' "k8s.io/kubernetes@$1") || return
  awk -v release="v0.${1#v1.}" '/=> \.\/staging/ { print "replace " $1 " => " $1 " " release }' "$manifest" >>go.mod
  etcd=$(awk '$1 == "go.etcd.io/etcd/client/v3" { print $2 }' "$manifest")
  go mod edit -require "k8s.io/kubernetes@$1" -require "go.etcd.io/etcd/server/v3@$etcd" && go mod tidy &&
    go build -ldflags "-s -w -X k8s.io/component-base/version.gitVersion=$1" -o "$assets/" ./...
)

# Prints the newest release of client-go that the installed Go can build.
newest_client_go() {
  local have release needs
  have=$(go env GOVERSION)
  for release in $(go list -m -versions k8s.io/client-go | tr ' ' '\n' | grep -E '^v0\.[0-9]+\.[0-9]+$' | sort -rV); do
    needs=$(awk '$1 == "go" { print "go" $2 }' "$(go list -m -f '{{.GoMod}}' "k8s.io/client-go@$release")") || return
    if printf '%s\n' "$needs" "$have" | sort -CV; then
      echo "$release"
      return
    fi
    echo "client-go $release is left out: it needs $needs, and this is $have" >&2
  done
  return 1
}

with_newest_libraries() (
  git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$work" && cd "$work" || return
  release=$(newest_client_go) || return
  go get sigs.k8s.io/controller-runtime@latest k8s.io/{client-go,api,apimachinery,apiextensions-apiserver}@"$release" && go mod tidy || return
  go list -m sigs.k8s.io/controller-runtime k8s.io/client-go
  go vet ./... && go test ./pkg/... ./examples/...
)

check() {
  case $1 in
  libraries)
    with_newest_libraries
    return
    ;;
  newest)
    release=$(cd "$work" && go list -m -f '{{.Version}}' k8s.io/kubernetes@latest) || return
    assets=$root/bin/versions/$release
    from_source "$release" || return
    ;;
  *) from_conda "$1" && with_our_etcd || return ;;
  esac
  "$assets/kube-apiserver" --version
  KUBEBUILDER_ASSETS=$assets make test-e2e
}

(($#)) || set -- 1.30 1.33 newest libraries
failed=()
for each in "$@"; do
  echo "=== $each"
  check "$each" || failed+=("$each")
done
if ((${#failed[@]})); then
  echo "FAILED: ${failed[*]}"
  exit 1
fi
echo "Passed: $*"
