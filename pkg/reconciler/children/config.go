package children

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
)

// A Config says whose children a [Controller] looks after.
type Config struct {
	// Name is a qualified name such as "example.dev/build-pod" that no other
	// controller uses. It is the key of the children's label, whose value is
	// "active" or "done", their finalizer, and the key of the annotation that
	// records a deletion.
	Name string
	// Parent is the reconciled kind, and Child the kind that it creates.
	Parent, Child schema.GroupVersionKind
}

// An Option configures [New].
type Option func(*options)

type options struct {
	workers       int
	restricted    bool
	namespaces    []string
	finalizer     string
	cleanUpOrphan func(context.Context, metav1.Object) error
}

// WithWorkers sets how many children are cleaned up at once. The default is 2.
// With 0, nothing happens until [Controller.Step] is called.
func WithWorkers(n int) Option {
	return func(o *options) { o.workers = n }
}

// WithNamespaces looks for children in these namespaces only, for a controller
// that has no rights in the others. The default is the namespace of
// injection.WithNamespaceScope if there is one and every parent is in it, and otherwise
// the whole cluster.
func WithNamespaces(namespaces ...string) Option {
	return func(o *options) {
		o.restricted = true
		o.namespaces = slices.Compact(slices.Sorted(slices.Values(slices.Concat(o.namespaces, namespaces))))
	}
}

// WithParentFinalizer names a finalizer of the parent that needs the children
// to stay. While the parent has it, deleting the parent in the foreground does
// not release them. That finalizer must therefore never wait for a child to go,
// unless it has asked for the child's release or deletion.
func WithParentFinalizer(name string) Option {
	return func(o *options) { o.finalizer = name }
}

// WithOrphanCleanup has cleanUp run before a child is released or deleted whose parent went
// without asking for that, as one does whose finalizer was forced off. cleanUp gets the
// child's live metadata and a context that is not a pass's. While it fails, the child
// stays, and it is retried. It may run more than once for a child.
func WithOrphanCleanup(cleanUp func(ctx context.Context, child metav1.Object) error) Option {
	return func(o *options) { o.cleanUpOrphan = cleanUp }
}

func validate(config Config, o options) error {
	var errs []error
	if problems := validation.IsQualifiedName(config.Name); len(problems) > 0 {
		errs = append(errs, fmt.Errorf("Config.Name %q: %s", config.Name, strings.Join(problems, "; ")))
	} else if !strings.Contains(config.Name, "/") {
		errs = append(errs, fmt.Errorf("Config.Name %q needs a domain, as in \"example.dev/%[1]s\"", config.Name))
	}
	if config.Parent.Kind == "" || config.Parent.Version == "" {
		errs = append(errs, errors.New("Config.Parent needs a version and a kind"))
	}
	if config.Child.Kind == "" || config.Child.Version == "" {
		errs = append(errs, errors.New("Config.Child needs a version and a kind"))
	}
	if problems := validation.IsQualifiedName(o.finalizer); o.finalizer != "" && len(problems) > 0 {
		errs = append(errs, fmt.Errorf("WithParentFinalizer(%q): %s", o.finalizer, strings.Join(problems, "; ")))
	}
	if o.workers < 0 {
		errs = append(errs, fmt.Errorf("WithWorkers(%d): the number is negative", o.workers))
	}
	if o.restricted && len(o.namespaces) == 0 {
		errs = append(errs, errors.New("WithNamespaces needs at least one namespace"))
	}
	for _, namespace := range o.namespaces {
		if problems := validation.IsDNS1123Label(namespace); len(problems) > 0 {
			errs = append(errs, fmt.Errorf("WithNamespaces(%q): %s", namespace, strings.Join(problems, "; ")))
		}
	}
	return errors.Join(errs...)
}
