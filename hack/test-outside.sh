#!/usr/bin/env bash
# Adopts duckwatch as an operator's author would, from a module outside this
# checkout: once from a git URL and once from a module zip. Each time it runs the
# commands of docs/tutorial.md, whose controller it then tries on a real API server,
# and those of cmd/duck-gen/README.md, and installs both commands.
#
# The work tree is published under a version that no other run uses. Other modules
# come from the configured GOPROXY into the usual module cache, which keeps the
# build cache valid; that one version is taken out of it again.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

PATH=$(go env GOROOT)/bin:$PATH
export GOWORK=off
root=$PWD
module=$(go list -m)
version=v0.0.0-outside.$(date +%s).$$
modcache=$(go env GOMODCACHE)
upstream=$(go env GOPROXY)
unchecked=$(go env GONOSUMDB)
work=$(mktemp -d)
cluster=
# An interrupted go command leaves its temporary files behind.
export GOTMPDIR=$work

say() { echo "--- ${SECONDS}s: $*"; }
fail() {
  echo "FAIL: $*" >&2
  exit 1
}

# The go command makes what it caches read-only.
remove() {
  [[ -e $1 ]] || return 0
  chmod -R u+w "$1"
  rm -rf "$1"
}

forget_version() {
  local downloads=$modcache/cache/download/$module/@v
  remove "$modcache/$module@$version"
  rm -f "$downloads/$version".*
  if [[ -f $downloads/list ]]; then
    grep -Fxv "$version" "$downloads/list" >"$work/list" || true
    if [[ -s $work/list ]]; then cat "$work/list" >"$downloads/list"; else rm "$downloads/list"; fi
  fi
  rmdir "$downloads" "${downloads%/*}" "${downloads%/*/*}" "$modcache/${module%/*}" 2>/dev/null || true
}

start_cluster() {
  : >"$work/cluster.log"
  "$work/cluster" >>"$work/cluster.log" 2>&1 &
  cluster=$!
  until kubeconfig=$(sed -n 's/.*export KUBECONFIG=//p' "$work/cluster.log") && [[ -n $kubeconfig ]]; do
    kill -0 "$cluster" 2>/dev/null || fail "the control plane did not start: $(cat "$work/cluster.log")"
    sleep 0.2
  done
}

stop_cluster() {
  [[ -n $cluster ]] || return 0
  kill "$cluster" 2>/dev/null || true
  wait "$cluster" || true
  cluster=
}

trap 'stop_cluster; forget_version; remove "$work"' EXIT
trap 'exit 130' INT TERM

# Runs a command that sees no git configuration but what this script gives it.
isolated() {
  env -u GIT_DIR -u GIT_WORK_TREE -u GIT_INDEX_FILE GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 "$@"
}

publish_repository() {
  local file
  git ls-files -z --cached --others --exclude-standard | while IFS= read -r -d '' file; do
    if [[ -f $file ]]; then printf '%s\0' "$file"; fi
  done | tar -cf "$work/tree.tar" --null -T -
  mkdir "$work/repo"
  tar -xf "$work/tree.tar" -C "$work/repo"
  isolated git -C "$work/repo" -c init.defaultBranch=main init -q
  isolated git -C "$work/repo" add --all --force
  isolated git -C "$work/repo" -c user.name=test -c user.email=test@example.com commit -qm "The work tree"
  isolated git -C "$work/repo" tag "$version"
}

# The go command keeps its clone of a repository in the module cache, under the
# public URL, where it would spoil later fetches. So it clones into a cache of
# its own, which then serves what it fetched.
fetch_from_git() (
  cd "$work"
  isolated GIT_CONFIG_COUNT=1 "GIT_CONFIG_KEY_0=url.file://$work/repo.insteadOf" "GIT_CONFIG_VALUE_0=https://$module" \
    GOMODCACHE="$work/gitcache" GOPROXY=direct GONOSUMDB="$module" go mod download "$module@latest"
  mkdir -p "$work/proxy-git"
  cp -R "$work/gitcache/cache/download/." "$work/proxy-git"
)

build_zip() {
  local dir=$work/proxy-zip/$module/@v
  mkdir -p "$dir"
  go build -o "$work/modzip" ./hack/modzip
  isolated "$work/modzip" "$work/repo" "$module" "$version" >"$dir/$version.zip"
  cp "$work/repo/go.mod" "$dir/$version.mod"
  echo "{\"Version\": \"$version\"}" >"$dir/$version.info"
  echo "$version" >"$dir/list"
}

# Runs the shell block that follows <!-- test-outside: NAME --> in a page of the docs.
run_docs() {
  local commands
  commands=$(awk -v mark="<!-- test-outside: $2 -->" '
    $0 == mark { found = 1 }
    inside && /^```/ { exit }
    inside { print }
    found && /^```sh/ { inside = 1 }' "$work/repo/$1")
  [[ -n $commands ]] || fail "$1 has no block marked $2"
  bash -euo pipefail -c "$commands"
}

# Both routes use the same paths, so the second compiles little.
adopt() (
  route=$1
  export GOPROXY=file://$work/proxy-$route,$upstream GONOPROXY=none GONOSUMDB=$module${unchecked:+,$unchecked}
  rm -rf "$work/shop" "$work/generated" "$work/deployer" "$work/bin"
  mkdir -p "$work/shop" "$work/deployer/apis"
  cd "$work/shop"

  say "$route: duck-gen init, and its test"
  run_docs docs/tutorial.md init
  [[ $(go list -m "$module") == "$module $version" ]] || fail "got $(go list -m "$module"), want $version"
  ! grep -q '^replace' go.mod || fail "the module needed a replace"
  go vet ./...

  say "$route: regenerating"
  cp -R . "$work/generated"
  rm -r pkg/client pkg/apis/shop/v1alpha1/zz_generated.* config/{crd,ducks,rbac}
  hack/update-codegen.sh
  diff -r . "$work/generated" || fail "hack/update-codegen.sh does not bring everything back"

  say "$route: the tutorial on a real API server"
  run_docs docs/tutorial.md database
  run_docs docs/tutorial.md grant
  cp "$work/repo/hack/testdata/outside/server_test.go" .
  make build
  OUTSIDE_KUBECONFIG=$kubeconfig go test -count 1 . -revoke="$([[ $route == zip ]] && echo true || echo false)"

  say "$route: a duck type in an existing module"
  cd "$work/deployer"
  go mod init example.com/deployer
  cp -R "$work/repo/examples/knative/apis/duck" apis
  run_docs cmd/duck-gen/README.md install
  run_docs cmd/duck-gen/README.md duck
  diff -r config/ducks "$work/repo/examples/knative/config/ducks" || fail "the docs and examples/knative/generate.sh disagree"

  say "$route: go install"
  GOBIN=$work/bin go install "$module/cmd/controller@$version" "$module/cmd/duck-gen@$version"
  for command in controller duck-gen; do
    [[ $(go version -m "$work/bin/$command") == *"$version"* ]] || fail "$command is not of $version"
  done
  [[ $("$work/bin/controller" --help 2>&1) == *-kubeconfig* ]] || fail "the installed controller does not run"
  rm -rf "$work/ducks"
  "$work/bin/duck-gen" --output-dir "$work/ducks" --output-pkg example.com/deployer/client/ducks ./apis/duck
  diff -r "$work/ducks" client/ducks || fail "the installed duck-gen writes other code"
)

say "publishing $root as $module@$version"
go build -o "$work/cluster" ./hack/cluster
publish_repository
fetch_from_git
build_zip

for route in git zip; do
  start_cluster
  adopt "$route"
  stop_cluster
  forget_version # so that the next route has to download it
done
say "PASS"
