#!/usr/bin/env bash
# Runs controller-gen. It is no tool of go.mod, where it would make every user's module
# upgrade libraries that only it needs newer. internal/gen/scaffold has the same version.
exec go run sigs.k8s.io/controller-tools/cmd/controller-gen@v0.21.0 "$@"
