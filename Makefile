# Needs Go, make and gcc (for the race detector). `make help` lists the targets.

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help
.DELETE_ON_ERROR:
# Each target already keeps every core busy.
.NOTPARALLEL:

BIN := $(CURDIR)/bin
# hack/controlplane is a module too, of three tiny mains. Analysing their types
# means analysing all of Kubernetes, so they get the checks that need none.
MODULES := . test/bench
LINT := '$(BIN)/golangci-lint' run --config '$(CURDIR)/.golangci.yaml'
GOLANGCI_LINT_VERSION := v2.15.0
APIDIFF_VERSION := v0.0.0-20261211212107-2c960c75c82f
# CHANGELOG.md must name whatever stops a program written against this commit from compiling.
RELEASED_COMMIT := 327190b2bc91f396a37da031d14c2fdc4f6b619e
KUBERNETES_VERSION = $(shell awk '$$1 == "k8s.io/kubernetes" { print $$2 }' hack/controlplane/go.mod)
BUILD_KUBERNETES = go build -ldflags "-s -w -X k8s.io/component-base/version.gitVersion=$(KUBERNETES_VERSION)"

CHAOS_DURATION ?= 15m
CHAOS_SEED ?= 0
SOAK_DURATION ?= 20m
FUZZ_DURATION ?= 30s

# Tests run in their own directories, where a relative path would not hold.
ifneq ($(KUBEBUILDER_ASSETS),)
override KUBEBUILDER_ASSETS := $(shell cd "$(KUBEBUILDER_ASSETS)" 2>/dev/null && pwd || echo "$(KUBEBUILDER_ASSETS)")
export KUBEBUILDER_ASSETS
endif

# $(call in-modules,MODULES,COMMAND) runs the command at the top of each module.
in-modules = for module in $(1); do echo "$$module: $(2)"; (cd "$$module" && $(2)); done

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^##@/ { printf "\n%s\n", substr($$0, 5) } \
		/^[a-z0-9-]+:.*## / { printf "  %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

##@ Run

.PHONY: build
build: ## Build bin/controller
	go build -o bin/controller ./cmd/controller

.PHONY: controlplane
controlplane: ## Build bin/kube-apiserver and bin/etcd once, unless KUBEBUILDER_ASSETS is set
ifeq ($(KUBEBUILDER_ASSETS),)
	@if [ ! -x bin/kube-apiserver ] || [ ! -x bin/etcd ]; then \
		echo "Building kube-apiserver $(KUBERNETES_VERSION) and etcd from source, once: about 5 minutes on 2 cores."; \
		echo "To use binaries that you have, set KUBEBUILDER_ASSETS to their directory."; \
		cd hack/controlplane; \
		$(BUILD_KUBERNETES) -o ../../bin/ ./etcd ./kube-apiserver; \
	fi
else
	@echo "Using the control plane in $$KUBEBUILDER_ASSETS."
endif

# Only tests need it, and envtest's downloads do not have it.
.PHONY: controller-manager
controller-manager:
	@if [ ! -x bin/kube-controller-manager ] && [ ! -x "$${KUBEBUILDER_ASSETS:-bin}/kube-controller-manager" ]; then \
		echo "Building kube-controller-manager $(KUBERNETES_VERSION) from source, once: about a minute more on 2 cores."; \
		cd hack/controlplane; \
		$(BUILD_KUBERNETES) -o ../../bin/ ./kube-controller-manager; \
	fi

.PHONY: cluster
cluster: controlplane ## Run a control plane until Ctrl-C, and print its kubeconfig's path
	go build -o bin/cluster ./hack/cluster
	@exec bin/cluster

.PHONY: demo
demo: controlplane build ## Show a controller following a kind that it was not compiled for, then a repair and a prune
	go build -o bin/stack ./examples/stack
	go run ./hack/demo

##@ Test

# Packages that start a control plane run one at a time, so that none starves
# another. Their tests mostly wait, so more run at once than there are cores. Their results
# are never cached, since go test cannot tell that the control plane is another.
list-tests = go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./...

.PHONY: test
test: test-unit test-e2e ## Run every test with the race detector; TEST_FLAGS go to go test

.PHONY: test-unit
test-unit: ## Run the tests that need no control plane
	@go test -race -timeout 20m $(TEST_FLAGS) $$($(list-tests) | awk '!/internal\/testenv/ { print $$1 }')

.PHONY: test-e2e
test-e2e: controlplane controller-manager ## Run the tests that need one
	@go test -race -count 1 -p 1 -parallel 12 -timeout 20m $(TEST_FLAGS) $$($(list-tests) | awk '/internal\/testenv/ { print $$1 }')

.PHONY: test-gateway
test-gateway: controlplane controller-manager ## Run the main end-to-end tests through a gateway
	DUCKWATCH_TEST_GATEWAY=1 go test -count 1 -p 1 -parallel 12 -timeout 30m $(TEST_FLAGS) ./test/e2e/tracker ./test/e2e/adoption ./test/e2e/informers

.PHONY: test-outside
test-outside: controlplane ## Run duck-gen init outside this checkout, and its controller on a real server
	hack/test-outside.sh

.PHONY: test-upgrade
test-upgrade: controlplane ## Upgrade from the controller of each stored format, built from its commit
	go test -race -count 1 -timeout 20m -tags upgrade -run '^TestEachStoredFormat' $(TEST_FLAGS) ./test/e2e/envbinding

.PHONY: test-versions
test-versions: ## Run the end-to-end tests on other releases of Kubernetes, and build with the newest libraries
	hack/test-versions.sh $(VERSIONS)

.PHONY: chaos
chaos: controlplane ## Run each chaos test for CHAOS_DURATION (15m); CHAOS_SEED repeats a run's steps
	go test -race -count 1 -timeout 0 -v -run '^TestChaos' ./test/e2e/tracker \
		-chaos.duration $(CHAOS_DURATION) -chaos.seed $(CHAOS_SEED)

.PHONY: soak
soak: controlplane ## Churn for SOAK_DURATION (20m); fail unless heap, goroutines and watches are flat
	go test -count 1 -timeout 0 -v -run '^TestSoak' ./test/e2e/tracker -soak.duration $(SOAK_DURATION)

.PHONY: fuzz
fuzz: ## Run each fuzz target for FUZZ_DURATION (30s)
	@grep -r --include '*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' cmd internal pkg | while IFS=': ' read -r file _ name; do \
		echo "$$name in $$file"; \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZ_DURATION) "./$${file%/*}"; \
	done

##@ Measure

.PHONY: build-bench
build-bench:
	cd test/bench && go build -o ../../bin/bench .

.PHONY: bench
bench: controlplane build-bench ## Measure against the peers and rewrite the figures in test/bench/README.md
	cd test/bench && ../../bin/bench -publish ../.. $(BENCH_FLAGS)

.PHONY: bench-scale
bench-scale: controlplane build-bench ## The same for 200,000 pods
	cd test/bench && ../../bin/bench -publish ../.. -only scale $(BENCH_FLAGS)

.PHONY: bench-smoke
bench-smoke: controlplane build-bench ## Run the benchmark at a tiny size, checking answers and not times
	cd test/bench && go test ./... && ../../bin/bench -smoke

##@ Check

.PHONY: ci
ci: ## Run all that CI runs
	.ci/run

.PHONY: lint
lint: bin/golangci-lint ## Run golangci-lint on every module
	@$(call in-modules,$(MODULES),$(LINT) ./...)
	@$(call in-modules,hack/controlplane,$(LINT) --fast-only ./...)

.PHONY: fmt
fmt: bin/golangci-lint ## Format the code and order its imports
	bin/golangci-lint fmt

.PHONY: vet
vet: ## Run go vet
	@$(call in-modules,$(MODULES),go vet ./...)

.PHONY: codegen
codegen: ## Regenerate the clients, the injection packages and the CRD
	hack/update-codegen.sh

.PHONY: verify-codegen
verify-codegen: ## Fail if the generated code is out of date
	hack/verify-codegen.sh

.PHONY: verify-api
verify-api: bin/apidiff ## Fail if the released API has a break that CHANGELOG.md does not name
	hack/verify-api.sh '$(BIN)/apidiff' $(RELEASED_COMMIT)

.PHONY: tidy
tidy: ## Tidy every go.mod
	@$(call in-modules,$(MODULES) hack/controlplane,go mod tidy)

.PHONY: verify-tidy
verify-tidy: ## Fail if a go.mod is not tidy
	@$(call in-modules,$(MODULES) hack/controlplane,go mod tidy -diff)

bin/golangci-lint:
	@echo "Installing golangci-lint $(GOLANGCI_LINT_VERSION) into bin/, once: about 2 minutes on 2 cores."
	GOBIN='$(BIN)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

bin/apidiff:
	GOBIN='$(BIN)' go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)

##@ Clean

.PHONY: clean
clean: ## Remove this project's programs from bin/
	rm -f bin/controller bin/stack bin/cluster bin/bench

.PHONY: distclean
distclean: ## Remove all of bin/, with the control plane and the linter
	rm -rf bin
