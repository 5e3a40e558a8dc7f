package envbinding

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"knative.dev/pkg/controller"
	pkgreconciler "knative.dev/pkg/reconciler"

	"github.com/duckwatch/duckwatch/pkg/apis/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/client/clientset/versioned"
	bindingreconciler "github.com/duckwatch/duckwatch/pkg/client/injection/reconciler/duckwatch/v1alpha1/envbinding"
	listers "github.com/duckwatch/duckwatch/pkg/client/listers/duckwatch/v1alpha1"
	"github.com/duckwatch/duckwatch/pkg/duck"
	"github.com/duckwatch/duckwatch/pkg/reconciler/children"
)

// binder reconciles EnvBindings. Knative names the leases after this type, so
// replicas on both sides of a rename would lead at once.
type binder struct {
	settings Settings
	client   versioned.Interface
	kube     kubernetes.Interface
	// dynamic acts as the controller, and impersonating as the account of a request's context.
	dynamic, impersonating dynamic.Interface
	factory                *duck.InformerFactory
	bindings               listers.EnvBindingLister
	configMaps             *children.Controller[published]
	brakes                 brakes
}

var (
	_ bindingreconciler.Interface = (*binder)(nil)
	_ bindingreconciler.Finalizer = (*binder)(nil)
)

// A pass is the state of one reconcile.
type pass struct {
	*binder
	// binding gathers the new status. stored is what the server has once it is
	// confirmed, and until then what the informer has.
	binding, stored *v1alpha1.EnvBinding
	confirmed       bool
	names           naming
	selection       selection
	// account is the one that sources are read and subjects patched as, or empty for the controller's.
	account string
	// outOfReach says that the subjects may not be read, or could not be unbound.
	outOfReach bool

	// owned is the binding's ConfigMaps as cached.
	owned []*published
	// kept holds those that this pass has found in use, or put to use, by name.
	kept map[string]*published
	// retry is set by a failure whose end no watch would report.
	retry bool
	// lookAgain is when to see whether an old template still needs its ConfigMap, or zero.
	lookAgain time.Duration
	// rolled names the workloads that this pass has bound, and changed the variables that are new to them.
	rolled  []string
	changed sets.Set[string]
}

func (b *binder) begin(binding *v1alpha1.EnvBinding) *pass {
	return &pass{
		binder:    b,
		binding:   binding,
		stored:    binding.DeepCopy(),
		names:     namingOf(binding),
		selection: selectionOf(binding),
		account:   binding.Spec.ServiceAccountName,
		kept:      map[string]*published{},
		changed:   sets.New[string](),
	}
}

// answerWait is how long a pass waits for all its new references together. Most are answered
// by then, which saves writing a Pending status and a second pass.
const answerWait = 200 * time.Millisecond

// ReconcileKind makes the subjects, and no other workloads, use the last good
// values.
func (b *binder) ReconcileKind(ctx context.Context, binding *v1alpha1.EnvBinding) pkgreconciler.Event {
	p := b.begin(binding)
	if b.settings.RequireServiceAccount && p.account == "" {
		return p.report(ctx, []error{errNoAccount}, []error{errNoAccount})
	}

	// All reads come first. Past the deadline they still subscribe, and only stop waiting.
	reading, cancel := context.WithTimeout(p.asAccount(ctx), answerWait)
	defer cancel()
	values, unresolved := p.readValues(reading)
	found := p.readSubjects(reading)
	p.outOfReach = errors.Is(found.err, duck.ErrForbidden)
	var unlisted error
	p.owned, unlisted = b.configMaps.List(binding)

	reads := errors.Join(slices.Concat(unresolved, []error{found.err, unlisted})...)
	if errors.Is(reads, duck.ErrPending) {
		// Acting on part of the picture would flip conditions after a restart.
		if err := p.reportPending(ctx, unresolved, []error{found.err, unlisted}); err != nil {
			return err
		}
		return reads
	}
	if unlisted != nil {
		if err := p.report(ctx, unresolved, []error{unlisted}); err != nil {
			return err
		}
		return reads
	}

	if err := p.noteSecretEntries(ctx, found, values); err != nil {
		return err
	}
	if err := p.record(ctx, found); err != nil {
		return err
	}
	unbound := p.bindSubjects(ctx, found, values)
	p.announceRoll(ctx)
	unbound = append(unbound, p.unbindFormer(ctx, found)...)
	if err := p.report(ctx, unresolved, unbound); err != nil {
		return err
	}
	if err := p.retireConfigMaps(ctx, found.selected); err != nil {
		return err
	}
	if p.retry {
		return retryLater(binding.Status.GetCondition(v1alpha1.ConditionSubjectBound).LastTransitionTime.Inner.Time)
	}
	if p.lookAgain > 0 {
		return controller.NewRequeueAfter(p.lookAgain)
	}
	return nil
}

// retryLater backs off with the age of a failure. The queue's own backoff grows
// to a quarter of an hour, which is too long to wait after a right is granted.
func retryLater(failingSince time.Time) error {
	return controller.NewRequeueAfter(min(max(time.Since(failingSince)/4, time.Second), 30*time.Second))
}
